"""What decides a line's result beside the line itself, and whether a result is therefore done."""

import contextlib
import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from antiphon.cli.run_batch.journal import Entry
from antiphon.cli.run_batch.lines import Line
from antiphon.cli.run_batch.recordings import open_recording
from antiphon.config.models import AUTO_MODEL, NO_MODEL
from antiphon.config.settings import Settings
from antiphon.errors import RequestError, StartupError
from antiphon.models.files.provenance import (
    digests,
    file_digest,
    first_difference,
    identities,
    identity,
)

_NUMBERS = ("dtype", "quantization", "kv_cache_dtype", "load_format")
_OF_CHAT = ("revision", "tokenizer_revision", "max_model_len", "generation_config", "seed")


def kinds_of(line: Line, settings: Settings) -> set[str]:
    """Return the kinds of model that a line needs."""
    if line.path.startswith("/v1/audio/"):
        asked = any(map(line.body.get, ("to_language", "translate", "task")))
        writes = _chat_languages(settings) != [NO_MODEL]
        return (
            {"speech", "chat"} if writes and (asked or "translations" in line.path) else {"speech"}
        )
    if line.path.endswith(("completions", "responses")):
        speech = {"speech"} if '"input_audio"' in json.dumps(line.body) else set()
        return {"chat"} | speech | ({"voice"} if line.body.get("audio") else set())
    if line.path.endswith(("embeddings", "embed")):
        return {"embedding"}
    return {"classify"} if line.path == "/classify" else {"embedding", "rerank", "classify"}


def _chat_languages(settings: Settings) -> list[str]:
    args = settings.translation
    return list(args.translation_languages) if args.chat_translates else [NO_MODEL]


class Provenance:
    def __init__(self, settings: Settings, media: Path | None) -> None:
        from antiphon.runtime.defaults import default_chat_model

        engine, chat, speech = settings.engine, settings.chat, settings.speech
        adapters, translation = settings.controls.adapters, settings.translation
        chat_model = default_chat_model(settings)
        by_kind: dict[str, dict[str, Any]] = {
            "chat": {
                "chat_model": identity(chat_model),
                "model": engine.advised_sampling,  # naming the default model changes its sampling
                "tokenizer": identity(engine.tokenizer),
                "grounding": chat.grounding,
                "chat_template": identity(chat.chat_template),
                "default_chat_template_kwargs": chat.default_chat_template_kwargs,
                "override_generation_config": engine.override_generation_config,
                "lora_modules": {name: identity(folder) for name, folder in adapters.items()},
                **{name: getattr(engine, name) for name in _OF_CHAT},
            },
            "speech": {
                "speech_model": identities(speech.models),
                # Results from before there were models on demand lack these two, and still count.
                "speech_model (auto or named)": speech.speech_model == AUTO_MODEL,
                "translation_model": [
                    identity(translation.translation_model),
                    translation.chat_translates,
                ],
                "default_language": speech.default_language,
                "translation_languages": _chat_languages(settings),
                "encoder_input": speech.encoder_input,
                "segmentation_model": identity(settings.speakers.segmentation_model),
                "speaker_model": identity(settings.speakers.speaker_model),
            },
            "voice": {
                "voice": identities(settings.voices.voice),
                "kokoro_model": identity(settings.voices.kokoro_model),
            },
            **{kind: {f"{kind}_model": identity(m)} for kind, m in settings.pooling.models.items()},
        }
        for kind, loaded in (("chat", settings.has_chat), ("speech", settings.has_speech)):
            if not loaded:
                del by_kind[kind]
        numbers = {name: getattr(engine, name) for name in _NUMBERS}
        self._settings = {kind: digests(own | numbers) for kind, own in by_kind.items()}
        self._names = {chat_model, *settings.pooling.models.values(), *adapters}
        self._names |= {*settings.served_model_name}
        self._media = media
        self.kinds_of = functools.partial(kinds_of, settings=settings)

    def of(self, line: Line) -> dict[str, Any]:
        """Return the digests of a line's settings and of its recording, which this reads whole."""
        settings = {
            k: v for kind in self.kinds_of(line) for k, v in self._settings.get(kind, {}).items()
        }
        recording = None
        if line.path.startswith("/v1/audio/"):
            with contextlib.suppress(RequestError), open_recording(line.body, self._media) as file:
                recording = file_digest(file)
        return {"settings": dict(sorted(settings.items())), "recording": recording}

    def done(self, lines: Iterable[Line], entries: Sequence[Entry], *, overwrite: bool) -> set[str]:
        """Return the ids that need no run. Refuse to replace a result of other settings unasked."""
        foreign = {entry.custom_id for entry in entries if not entry.ours}
        latest = {entry.custom_id: entry for entry in entries if entry.ours and entry.succeeded}
        done = set()
        for line in lines:
            if line.custom_id is not None and line.custom_id in foreign:
                raise StartupError(
                    f"the output file has another program's result for {line.custom_id!r:.100}, "
                    "so it is left alone; change -o"
                )
            if not (entry := latest.get(line.custom_id)):
                continue
            now = self.of(line)
            flag = first_difference(entry.settings, now["settings"])
            if not entry.settings and entry.model not in (None, *self._names):
                flag = "model"  # all that a result of version 1 tells of its making
            if flag and not overwrite:
                raise StartupError(
                    f"the result for {line.custom_id!r:.100} was made with another {flag}. "
                    "Change -o, or replace such results with --overwrite"
                )
            # A recording that has since been put away does not undo its result.
            recordings = {entry.recording, now["recording"]} - {None}
            if not flag and entry.id == line.id and len(recordings) < 2:
                done.add(line.id)
        return done
