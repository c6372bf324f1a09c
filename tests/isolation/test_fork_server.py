import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from antiphon.errors import EngineError
from antiphon.isolation.fork_server import ForkDied, ForkServer
from tests import support
from tests.isolation import faults

MEMORY = 2**26


def started(cpu_seconds=60):
    return contextlib.closing(ForkServer("A library", "import tests.isolation.faults", cpu_seconds))


def echoed(forks):
    return list(forks.iterate(faults.echo, MEMORY, [None, "b", "a"].pop))


def wait_until_gone(*pids):
    deadline = time.monotonic() + 30
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.01)


@pytest.mark.parametrize("fault", [faults.crash, faults.spin, faults.stall, faults.bloat])
def test_a_fault_ends_only_its_own_call_and_is_logged(fault, caplog):
    if fault is faults.bloat and sys.platform != "linux":
        pytest.skip("only Linux bounds a process's memory")
    with started(cpu_seconds=0.1) as forks:
        other, faulty = forks.iterate(faults.pids, MEMORY), forks.iterate(fault, MEMORY)
        pids = next(other)
        assert next(faulty) == "begun"
        with pytest.raises(ForkDied):
            next(faulty)
        assert [next(other) for _ in range(2000)] == [pids] * 2000  # more than its socket holds
        assert echoed(forks) == ["a", "b"]
    assert "A library crashed" in caplog.text


def test_a_call_that_hangs_holds_up_no_other():
    with started() as forks:
        hung = forks.iterate(faults.stall_after_pids, MEMORY)
        _, pid = next(hung)
        assert echoed(forks) == ["a", "b"]
        os.kill(pid, signal.SIGKILL)


def test_a_caller_that_leaves_ends_its_fork():
    with started() as forks:
        call = forks.iterate(faults.pids, MEMORY)
        _, pid = next(call)
        call.close()
        wait_until_gone(pid)


def test_a_fork_server_that_was_killed_costs_no_call():
    with started() as forks:
        begun = forks.iterate(faults.pids, MEMORY)
        server, _ = next(begun)
        os.kill(server, signal.SIGKILL)
        assert echoed(forks) == ["a", "b"]
        assert len([next(begun) for _ in range(2000)]) == 2000


def test_a_fork_that_is_made_ahead_serves_one_call_and_its_death_costs_none():
    def pids():
        with contextlib.closing(forks.iterate(faults.pids, MEMORY)) as call:
            return next(call)

    def only_fork():
        deadline = time.monotonic() + 30
        while len(children := psutil.Process(server).children()) != 1 or children[0].pid == used:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return children[0].pid

    with contextlib.closing(ForkServer("A library", "pass", 60, warm_up=os.getpid)) as forks:
        server, used = pids()
        spare = only_fork()
        _, used = pids()
        assert used == spare
        os.kill(only_fork(), signal.SIGKILL)
        assert echoed(forks) == ["a", "b"]


def test_a_library_that_cannot_be_loaded_is_named(capfd):
    with pytest.raises(EngineError, match="A library cannot be started"):
        echoed(ForkServer("A library", "import no_such_library", 1))
    assert "no_such_library" in capfd.readouterr().err


def test_a_killed_server_leaves_no_process_behind():
    code = """if True:
        from antiphon.isolation.fork_server import ForkServer
        from tests.isolation import faults
        for pids in ForkServer("", "pass", 60).iterate(faults.stall_after_pids, 2**26):
            print(*pids, flush=True)
    """
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=support.ROOT) as server:
        fork_server, fork = map(int, server.stdout.readline().split())
        server.kill()
    wait_until_gone(fork_server, fork)
