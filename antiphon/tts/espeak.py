"""Text to phonemes with eSpeak, which gets a new process for each text.

Some texts crash eSpeak, and some leave state behind that adds a word to the next caller's text.
"""

import asyncio
import atexit
import contextlib
import functools
import json
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from antiphon.errors import EngineError, RequestError
from antiphon.tts import espeak_server

logger = logging.getLogger(__name__)

CPU_SECONDS = 1.0  # for one text; a clause of prose takes a thousandth of that
STALL_SECONDS = 20.0  # ends a process that neither works nor answers
_MAX_CRASHES = 2  # on a text and then on its half, before the text is refused
# eSpeak drops what overflows its buffers, and says nothing. These sizes are safely below theirs.
_MAX_WORD_BYTES, _MAX_WORD_PHONEMES, _MAX_PHONEMES = 120, 120, 600
_CUTS = (r"(?<=\S) (?=\S)", r"(?<=[-.,:;/_，、；：])(?=.)", r"(?<=.)(?=.)")  # the best kind first

# The threads bound the forks, and a slow text holds up none of the server's other work.
_threads = ThreadPoolExecutor(8, thread_name_prefix="espeak")


class EspeakVoice(NamedTuple):
    name: str  # such as en-us
    vowel_clusters: tuple[tuple[str, ...], ...] = ()  # each of these counts as one phoneme

    def phonemize(self, text: str) -> list[str]:
        """Returns the text's IPA symbols and punctuation, with a space between words."""
        return self._phonemize(_arabic_vowels()(text) if self.name == "ar" else text, 0)

    async def phonemize_async(self, text: str) -> list[str]:
        return await asyncio.get_running_loop().run_in_executor(_threads, self.phonemize, text)

    def _phonemize(self, text: str, crashes: int) -> list[str]:
        """Reads the text in halves if eSpeak crashes on it or may have dropped some of it."""
        if all(len(word.encode()) <= _MAX_WORD_BYTES for word in text.split()):
            if (sentences := fork_server().run(self, text)) is not None:
                phonemes = [phoneme for sentence in sentences for phoneme in (*sentence, " ")][:-1]
                if len(text) < 2 or not _may_be_truncated("".join(phonemes)):
                    return phonemes
            else:
                logger.warning("eSpeak crashed or hung on %d characters (%s)", len(text), self.name)
                if (crashes := crashes + 1) > _MAX_CRASHES or len(text) < 2:
                    message = f"The voice cannot pronounce {text[:40]!r}."
                    raise RequestError(message, code="unpronounceable_text")
        first, second = (self._phonemize(half, crashes) for half in _halves(text))
        return [*first, " ", *second]


def _may_be_truncated(ipa: str) -> bool:
    return len(ipa) > _MAX_PHONEMES or any(len(word) > _MAX_WORD_PHONEMES for word in ipa.split())


def _halves(text: str) -> tuple[str, str]:
    cuts = next(found for kind in _CUTS if (found := list(re.finditer(kind, text, re.DOTALL))))
    cut = min(cuts, key=lambda cut: abs(cut.start() - len(text) / 2))
    return text[: cut.start()], text[cut.end() :]


@functools.cache
def _arabic_vowels() -> Any:
    """Arabic is written without its vowels, which a model of Piper's puts in."""
    from piper.tashkeel import TashkeelDiacritizer

    return TashkeelDiacritizer()


class ForkServer:
    """Starts `espeak_server` when it is first needed, and again if it has died."""

    def __init__(self, piper_folder: Path) -> None:
        self._folder = str(piper_folder)
        self._lock = threading.RLock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def run(self, voice: EspeakVoice, text: str) -> list[list[str]] | None:
        """Returns the phonemes of each sentence, or None if the fork died or hung."""
        with self._connect() as fork, fork.makefile("rb") as answer:
            try:
                fork.sendall(json.dumps([voice.name, text, voice.vowel_clusters]).encode())
                fork.shutdown(socket.SHUT_WR)
                reply = json.load(answer)
            except (OSError, ValueError) as error:
                if isinstance(error, TimeoutError):
                    self.close()  # other texts that this cuts short are tried again
                return None
        if "error" in reply:
            raise EngineError(f"eSpeak failed with the voice {voice.name}: {reply['error']}")
        return reply["sentences"]

    def close(self) -> None:
        with self._lock:
            if self._running:
                (process, control), self._running = self._running, None
                control.close()
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _connect(self) -> socket.socket:
        with self._lock:
            for _ in range(2):
                _, control = self._running = self._running or self._start()
                ours, theirs = socket.socketpair()
                with theirs, contextlib.suppress(OSError):
                    socket.send_fds(control, [b"."], [theirs.fileno()])
                    if control.recv(1):
                        ours.settimeout(STALL_SECONDS)
                        return ours
                ours.close()
                logger.warning("eSpeak's process has ended or is stuck")
                self.close()
        raise EngineError("eSpeak's process cannot be started; the server's log says why.")

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        control, theirs = socket.socketpair()
        control.settimeout(STALL_SECONDS)
        command = [sys.executable, "-P", espeak_server.__file__, self._folder, str(CPU_SECONDS)]
        with theirs:  # in a session of its own, it is out of the reach of Ctrl-C
            process = subprocess.Popen(
                command, stdin=theirs, stdout=subprocess.DEVNULL, start_new_session=True
            )
        return process, control


@functools.cache
def fork_server() -> ForkServer:
    """All voices share one."""
    import piper

    server = ForkServer(Path(piper.__file__).parent)
    atexit.register(server.close)
    return server
