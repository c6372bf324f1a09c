"""What the tests run in forks. It imports little, since each fork imports it anew."""

import itertools
import os
import signal


def crash(_):
    yield "begun"
    os.kill(os.getpid(), signal.SIGSEGV)


def spin(_):
    yield "begun"
    while True:
        pass


def stall(_):
    yield "begun"
    signal.pause()


def bloat(_):
    yield "begun"
    yield len(bytes(2**29))


def pids(_):
    yield from itertools.repeat((os.getppid(), os.getpid()))


def stall_after_pids(_):
    yield os.getppid(), os.getpid()
    signal.pause()


def echo(ask):
    while answer := ask():
        yield answer


def phonemize(voice, clusters, text, _):
    """Stands for eSpeak. Which texts crash the real one varies from run to run."""
    if "crash" in text or "bad pair" in text:
        os.kill(os.getpid(), signal.SIGSEGV)
    yield [list(text)]
