"""Folders for models with random weights, and requests for them. Nothing here needs a network."""

import functools
import json

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from antiphon.asr.parakeet.tasks import DecodeTask, Rules
from antiphon.asr.parakeet.worker import ParakeetWorker
from antiphon.asr.whisper.tasks import Encode, positions_for
from antiphon.asr.whisper.worker import WhisperWorker
from antiphon.config.engine import EngineArgs
from antiphon.config.models import SpeechArgs
from antiphon.engine.core import EngineCore
from antiphon.engine.messages import Compute, Failure, Generate, Probe, Result, Sampling, Tokens
from antiphon.engine.text_worker import TextWorker

LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rope_theta": 500_000.0,
    "rms_norm_eps": 1e-5,
}
WHISPER_TURBO = {
    "model_type": "whisper",
    "vocab_size": 51_866,
    "num_mel_bins": 128,
    "d_model": 1280,
    "encoder_layers": 32,
    "encoder_attention_heads": 20,
    "encoder_ffn_dim": 5120,
    "decoder_layers": 4,
    "decoder_attention_heads": 20,
    "decoder_ffn_dim": 5120,
    "max_source_positions": 1500,
    "max_target_positions": 448,
}
PARAKEET = {
    "model_type": "parakeet_tdt",
    "vocab_size": 8193,
    "blank_token_id": 8192,
    "durations": [0, 1, 2, 3, 4],
    "decoder_hidden_size": 640,
    "num_decoder_layers": 2,
    "encoder_config": {
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_mel_bins": 128,
        "conv_kernel_size": 9,
        "subsampling_conv_channels": 256,
    },
}
SMALL_LLAMA = LLAMA_8B | {
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 1024,
}
SMALL_WHISPER = WHISPER_TURBO | {
    "vocab_size": 300,
    "d_model": 32,
    "encoder_layers": 1,
    "encoder_attention_heads": 1,
    "encoder_ffn_dim": 16,
    "decoder_layers": 1,
    "decoder_attention_heads": 1,
    "decoder_ffn_dim": 16,
}


def parakeet(**encoder):
    return PARAKEET | {"encoder_config": PARAKEET["encoder_config"] | encoder}


SMALL_PARAKEET = parakeet(
    hidden_size=32,
    intermediate_size=16,
    num_hidden_layers=1,
    num_attention_heads=1,
    num_mel_bins=16,
    subsampling_conv_channels=16,
) | {"vocab_size": 300, "blank_token_id": 299, "decoder_hidden_size": 16, "durations": [3, 4]}
_SPECIAL = ["endoftext", "startoftranscript", "en", "transcribe", "nospeech", "notimestamps"]


def write_model(folder, config):
    """The settings, and a tokenizer with every byte, made-up words and Whisper's special tokens."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet())
    pieces += [f"Ġw{index}" for index in range(config["vocab_size"] - len(pieces) - len(_SPECIAL))]
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in _SPECIAL])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)


def engine_for(folder, config, *, speech=None, kind=EngineCore, **settings):
    """An engine with one model, which is named "chat" if a Llama and otherwise "speech"."""
    model = write_model(folder, config)
    args = EngineArgs(model, load_format="dummy", disable_log_stats=True, **settings)
    if config["model_type"] == "llama":
        return kind(args, {"chat": TextWorker})
    speech = SpeechArgs(speech_model=model, **speech or {})
    worker = WhisperWorker if config["model_type"] == "whisper" else ParakeetWorker
    return kind(args, {"speech": functools.partial(worker, speech)})


def peer_for(config, device, dtype):
    """transformers' model of the same shape, with weights of its own and no stop token."""
    whisper = config["model_type"] == "whisper"
    kind = transformers.AutoModelForSpeechSeq2Seq if whisper else transformers.AutoModelForCausalLM
    tokens = {
        "pad_token_id": 0,
        "bos_token_id": 0,
        "eos_token_id": None,
        "decoder_start_token_id": 9,
    }
    with torch.device(device):
        return kind.from_config(
            transformers.AutoConfig.for_model(**config, **tokens), dtype=dtype
        ).eval()


def peer_features(config, clips, device):
    extract = transformers.WhisperFeatureExtractor(feature_size=config["num_mel_bins"])
    features = extract(clips, sampling_rate=16_000, return_tensors="pt", device=str(device))
    return features.input_features.to(device)


def noise(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, round(seconds * 16_000)).astype(np.float32)


def chat(id, prompt, *, draft=(), **sampling):
    sampling = Sampling(**{"logprobs": 2, "seed": 0} | sampling)
    return Generate(id=id, model="chat", prompt=prompt, sampling=sampling, draft=draft)


def speech(id, samples, *, draft=(), max_tokens):
    """The commands of one pass, with the rules that transcription sets."""
    positions = positions_for(len(samples))
    sampling = Sampling(max_tokens=max_tokens, logprobs=0, banned_openings=(3, 4))
    return [
        Compute(
            id=f"{id} heard",
            model="speech",
            task=Encode(samples),
            cost=0.1,
            context_tokens=positions,
        ),
        Generate(
            id=id,
            model="speech",
            prompt=[9, 8, 7],
            sampling=sampling,
            context=f"{id} heard",
            draft=draft,
            probe=Probe(0, [5, 6]),
        ),
    ]


def hearings(seconds):
    """For Parakeet: a short clip, and a stream whose first block is frozen."""
    tasks = DecodeTask(noise(0.3), Rules()), DecodeTask(noise(seconds, seed=1), Rules(), blocks=1)
    return [Compute(id=str(i), model="speech", task=t, cost=0.1) for i, t in enumerate(tasks)]


def run(core, commands):
    """Each request's whole output, by its id."""
    for command in commands:
        core.submit(command)
    outputs = {}
    while core.busy:
        for output in core.step():
            assert not isinstance(output, Failure), output.message
            if isinstance(output, Result) and isinstance(output.value, tuple):  # Parakeet's
                outputs[output.id] = output.value
            if isinstance(output, Tokens) and outputs.setdefault(output.id, output) is not output:
                outputs[output.id].extend(output)
    return outputs
