"""A Ray cluster of one node, started as an operator would."""

import contextlib
import functools
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests import support

BIN = Path(sys.executable).parent
# Ray's driver cleans up in exit handlers, which a fork would not run.
serve = functools.partial(support.serve, python=[sys.executable])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def until(condition, seconds=120):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not come to pass"
        time.sleep(0.1)
    return value


@contextlib.contextmanager
def ray_node(cpus):
    port = free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        log = Path(folder, "start.log")
        command = [BIN / "ray", "start", "--head", "--block", f"--port={port}"]
        command += [f"--num-cpus={cpus}", f"--temp-dir={folder}", "--node-ip-address=127.0.0.1"]
        command += ["--include-dashboard=false", "--disable-usage-stats"]
        command += [f"--object-store-memory={2**28}"]
        with (
            log.open("w") as output,
            subprocess.Popen(command, stdout=output, stderr=output) as head,
        ):
            until(lambda: "--block" in log.read_text() or head.poll() is not None)
            assert head.poll() is None, log.read_text()
            try:
                yield f"127.0.0.1:{port}"
            finally:
                for process in psutil.Process(head.pid).children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
                head.kill()


def ray_workers(title):
    """The processes, among those that we started, that Ray has named thus."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] if title in " ".join(process.cmdline()) else []
    return found
