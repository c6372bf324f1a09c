"""Runs the `antiphon` command in a fork of a process that has imported it already.

The imports take longer than most tests. A fork still has its own signals, log and exit status.
"""

import multiprocessing
import os
import signal
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.preload"])


class Command:
    """Has the methods of `subprocess.Popen` that tests use. The fork runs in `within()`."""

    def __init__(self, arguments, log_path, env, within):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, log_path, env, within))
        self._process.start()
        self.pid, self.args = self._process.pid, arguments
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(arguments, log_path, env, within):
    import coverage

    from antiphon.cli.main import main

    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    os.environ.clear()
    os.environ.update(env)
    try:
        with within():
            sys.exit(main(arguments))
    finally:
        if measuring := coverage.Coverage.current():  # a fork runs no exit handlers
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            measuring.save()
