"""A program that forks once for each text, and runs eSpeak in the fork.

Its standard input is a socket, over which each caller sends a socket of its own. That carries the
request and the reply as JSON. The program ends, with all its forks, when its standard input does.
"""

import contextlib
import json
import os
import resource
import signal
import socket
import sys
import types
from typing import Any


def _serve(piper_folder: str, cpu_seconds: float) -> None:
    # Piper's own __init__ would load numpy and ONNX Runtime, whose threads make a fork unsafe.
    sys.modules["piper"] = piper = types.ModuleType("piper")
    piper.__path__ = [piper_folder]
    from piper.phonemize_espeak import EspeakPhonemizer

    espeak, callers = EspeakPhonemizer(), socket.socket(fileno=0)
    espeak.phonemize("en-us", "Hello.")  # spares each fork the work of a first call
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system then reaps the forks
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a server that drains still needs it
    with contextlib.suppress(ConnectionError):
        while descriptors := socket.recv_fds(callers, 1, 1)[1]:
            with socket.socket(fileno=descriptors[0]) as caller:
                callers.send(b".")  # the sender now knows that its socket has arrived
                if not os.fork():
                    try:
                        callers.close()
                        _answer(caller, espeak, cpu_seconds)
                    finally:
                        os._exit(0)
    os.killpg(os.getpid(), signal.SIGKILL)


def _answer(caller: socket.socket, espeak: Any, cpu_seconds: float) -> None:
    os.dup2(1, 2)  # eSpeak's complaints must not reach the server's log
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # counts work, so a busy machine is no matter
    voice, text, clusters = json.load(caller.makefile("rb"))
    options = {"vowel_clusters": set(map(tuple, clusters))} if clusters else {}
    try:
        reply = {"sentences": espeak.phonemize(voice, text, **options)}
    except Exception as error:
        reply = {"error": str(error)}
    caller.sendall(json.dumps(reply).encode())


if __name__ == "__main__":
    _serve(sys.argv[1], float(sys.argv[2]))
