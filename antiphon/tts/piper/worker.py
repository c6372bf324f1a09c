"""Piper's voices on ONNX Runtime. A model is cut in two, so that its decoder can stream."""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from antiphon.audio.pcm import NO_SAMPLES
from antiphon.config.engine import EngineArgs
from antiphon.config.models import VoiceArgs
from antiphon.errors import StartupError
from antiphon.models.files.onnx_graph import OnnxGraph
from antiphon.tts.espeak import EspeakVoice, joined
from antiphon.tts.piper import pinyin
from antiphon.tts.piper.voices import config_of, fetch_voices, reads_pinyin
from antiphon.tts.synthesizer import Say
from antiphon.tts.worker import AudioChunks, VoiceWorker, chunk_ranges, split_phonemes

LOUDNESS = 0.08  # RMS that every voice is brought to
_CALIBRATION = "1, 2, 3, 4, 5."  # can be read in any language
_DECODER_WEIGHT = "dec.conv_pre.weight"  # the decoder's first weight, where the graph is cut
_FIRST_CHUNK, _MAX_CHUNK, _CONTEXT = 48, 128, 12  # the decoder's frames, of about 12 ms


class PiperWorker(VoiceWorker):
    def __init__(self, args: VoiceArgs, engine: EngineArgs) -> None:
        self._voices: dict[str, tuple[_Model, int]] = {}  # each with its speaker
        for name, path in fetch_voices(args, engine.download_dir).items():
            model = _Model(path, engine.download_dir)
            self._voices[name] = model, model.default_speaker
            self._voices |= {f"{name}:{who}": (model, id) for who, id in model.speakers.items()}

    def describe(self) -> Mapping[str, Any]:
        locales = {name: model.locale for name, (model, _) in self._voices.items()}
        espeak = {name: model.espeak for name, (model, _) in self._voices.items() if model.espeak}
        names = list(self._voices)
        return {"name": names[0], "voices": names, "locales": locales, "espeak": espeak}

    def render(self, task: Say) -> tuple[AudioChunks, int, float]:
        # Piper's own speed rounds each sound up to whole frames, and so falls far short when fast.
        model, speaker = self._voices[task.voice]
        phonemes = task.phonemes if model.espeak else model.phonemize(task.text)
        return model.say(phonemes, speaker), model.rate, task.speed


class _Model:
    def __init__(self, path: Path, cache: str | None) -> None:
        from piper import PiperConfig, PiperVoice

        chinese = pinyin.fetch_pinyin(cache) if reads_pinyin(path) else None
        try:
            settings = json.loads(config_of(path).read_text(encoding="utf-8-sig"))
            config, graph = PiperConfig.from_dict(settings), OnnxGraph(path)
            self.rate: int = config.sample_rate
            self.locale: str = settings.get("language", {}).get("code") or config.espeak_voice
            self.speakers: Mapping[str, int] = config.speaker_id_map
            self.default_speaker: int = settings.get("default_speaker_id", 0)
            # An export that has lost its weights' names runs whole.
            self._latent = latent = graph.input_of(_DECODER_WEIGHT)
            self._encoder = _session(graph.part(None, latent))
            self._decoder = _session(graph.part(latent, None)) if latent else None
            self._piper = PiperVoice(self._encoder, config)
            self._reader = pinyin.phonemizer(chinese) if chinese else self._piper
            clusters = tuple(getattr(config, "vowel_clusters", None) or ())  # newer than Piper 1.3
            reads_espeak = config.phoneme_type == "espeak"
            self.espeak = EspeakVoice(config.espeak_voice, clusters) if reads_espeak else None
            # One gain for the model: levelling each clause would make the loudness jump.
            self._gain = 1.0
            counting = self.say(self.phonemize(_CALIBRATION), self.default_speaker)
            sounds = [sound for sound in counting if sound is not None]
            self._gain = LOUDNESS / max(float(np.concatenate([NO_SAMPLES, *sounds]).std()), 1e-3)
        except ModuleNotFoundError as error:
            raise StartupError(
                f"the voice {path.stem} needs the package {error.name}; install Piper's extra for "
                "its language, as in pip install 'piper-tts[zh]'"
            ) from None
        except Exception as error:
            raise StartupError(f"cannot load the voice {path}: {error!r}") from None

    def phonemize(self, text: str) -> list[str]:
        return self.espeak.phonemize(text) if self.espeak else joined(self._reader.phonemize(text))

    def say(self, phonemes: Sequence[str], speaker: int) -> AudioChunks:
        config = self._piper.config
        for part in split_phonemes([p for p in phonemes if p in config.phoneme_id_map]):
            ids = self._piper.phonemes_to_ids(part)
            scales = config.noise_scale, config.length_scale, config.noise_w_scale
            inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)])}
            inputs |= {"scales": np.array(scales, np.float32), "sid": np.array([speaker])}
            yield from self._decoded(_run(self._encoder, inputs), inputs)

    def _decoded(self, latent: Any, inputs: dict[str, Any]) -> AudioChunks:
        if not (self._decoder and self._latent):
            yield latent.ravel() * self._gain
            return
        yield None
        for start, end in chunk_ranges(0, latent.shape[2], _FIRST_CHUNK, _MAX_CHUNK):
            low = max(0, start - _CONTEXT)
            frames = latent[:, :, low : end + _CONTEXT]
            sound = _run(self._decoder, inputs | {self._latent: frames})
            yield sound.reshape(frames.shape[2], -1)[start - low : end - low].ravel() * self._gain


def _session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    _share_arena()
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False  # a plan for each length of text, and none fits twice
    # Its idle threads would otherwise take the cores from the models.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _run(session: Any, inputs: dict[str, Any]) -> Any:
    return session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})[0]


@functools.cache
def _share_arena() -> None:
    """Registers one arena for all voices. From malloc, their buffers take thrice the memory."""
    kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))
