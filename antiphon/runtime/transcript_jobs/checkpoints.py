"""A transcript job's checkpoints, in sealed files."""

import asyncio
import contextlib
import hashlib
import io
import os
import pickle
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from antiphon.storage.checkpoints import Checkpoints
from antiphon.storage.store import DataStore, StorageFull
from antiphon.threads import run_to_end

T = TypeVar("T")

SAVE_SECONDS = 60.0  # of audio between checkpoints, so a short job writes none
_NONCE = 12  # bytes
# All that a result is made of, so that a file in the folder cannot run code.
_CLASSES = {
    "antiphon.asr.decoding": {"Decoded"},
    "antiphon.asr.language.tracker": {"LanguageState"},
    "antiphon.asr.segments": {"TimedWord"},
    "antiphon.asr.transcript": {"Hypothesis", "Piece", "Word"},
    "antiphon.diarize.phrases": {"Phrase"},
    "antiphon.diarize.voices": {"SpeakerEmbedding"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
}


@dataclass
class CheckpointFiles:
    """Saves results in batches, which are encrypted with a hash of the audio.

    The results hold words before their redaction. Sealed so, they tell nothing that the audio
    beside them does not. A file that is torn or has another `maker` does not open, and its work is
    done again, so these files are no part of the stored format.
    """

    store: DataStore
    id: str
    audio: Path
    maker: str  # the version and the models
    on_save: Callable[[float], Awaitable[None]]  # gets the seconds that a batch covers
    _cipher: AESGCM | None = None
    _unsaved: dict[object, bytes] = field(default_factory=dict)
    _seconds: float = 0.0
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def load(self) -> dict[object, Any]:
        results: dict[object, Any] = {}
        for path in self.store.path(self.id, "").glob("*.checkpoint"):
            data = path.read_bytes()
            with contextlib.suppress(InvalidTag, pickle.UnpicklingError, ValueError, TypeError):
                batch = self._key().decrypt(data[:_NONCE], data[_NONCE:], self.maker.encode())
                results |= {key: _unpickle(value) for key, value in _unpickle(batch).items()}
        return results

    async def add(self, key: object, result: object, seconds: float) -> None:
        self._unsaved[key] = pickle.dumps(result, protocol=4)
        self._seconds += seconds
        if self._seconds >= SAVE_SECONDS and not self._lock.locked():
            await self.save()

    async def save(self) -> None:
        """Write what is new. On a full disk it stays in memory, and the job goes on."""
        async with self._lock:
            if batch := dict(self._unsaved):
                seconds, self._seconds, nonce = self._seconds, 0.0, os.urandom(_NONCE)
                cipher = await run_to_end(None, self._key)
                data = nonce + cipher.encrypt(nonce, pickle.dumps(batch), self.maker.encode())
                with contextlib.suppress(StorageFull):
                    name = f"{nonce.hex()}.checkpoint"
                    await self.store.write(self.id, name, data, accepted=True)
                    self._unsaved = {k: v for k, v in self._unsaved.items() if k not in batch}
                    await self.on_save(seconds)

    def _key(self) -> AESGCM:
        if not self._cipher:
            with self.audio.open("rb") as file:
                self._cipher = AESGCM(hashlib.file_digest(file, "sha256").digest())
        return self._cipher


class StoredCheckpoints(Checkpoints):
    def __init__(
        self, files: CheckpointFiles, earlier: dict[object, Any], turns: asyncio.Semaphore
    ) -> None:
        """`turns` bounds the computations that all of one key's jobs have open."""
        self._files, self._earlier, self._turns = files, earlier, turns
        self.seconds = Counter[object]()  # that are done, by the first name of the prefix

    async def recall(self, key: object, seconds: float, compute: Callable[[], Awaitable[T]]) -> T:
        if (key := (*self.prefix, key)) in self._earlier:
            result = self._earlier.pop(key)
        else:
            async with self._turns:
                result = await compute()
            await self._files.add(key, result, seconds)
        self.seconds[self.prefix[0]] += seconds  # type: ignore[assignment]
        return result


class _ResultUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _CLASSES.get(module, ()):
            raise pickle.UnpicklingError(name)
        return super().find_class(module, name)


def _unpickle(data: bytes) -> Any:
    return _ResultUnpickler(io.BytesIO(data)).load()
