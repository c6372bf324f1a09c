import asyncio
import contextlib
import dataclasses
import functools

import numpy as np
import pytest
import torch
import transformers

from antiphon.asr.cutting import Cutting, Stretch
from antiphon.asr.recognizer import Options, Prior
from antiphon.asr.whisper.recognizer import WhisperRecognizer
from antiphon.asr.whisper.worker import WhisperWorker
from antiphon.audio.vad import FRAME
from antiphon.config.engine import EngineArgs
from antiphon.config.models import SpeechArgs
from antiphon.engine.client import Engine
from antiphon.engine.messages import Sampling, Urgency
from antiphon.models.files import hub
from tests import support
from tests.models.tiny import random_whisper

SENTENCES = ["The quick brown fox jumps over the lazy dog.", "Please turn on the kitchen light."]
ENGLISH = Options(language="en")


@contextlib.contextmanager
def exact(model, encoder_input="padded"):
    speech = SpeechArgs(speech_model=str(model), encoder_input=encoder_input)
    loaders = {"speech": functools.partial(WhisperWorker, speech)}
    with contextlib.closing(Engine(EngineArgs(quantization=None), loaders)) as engine:
        yield WhisperRecognizer(engine, "speech")


async def decode(recognizer, samples, options=ENGLISH, align=False, draft=()):
    with recognizer.clips.open(samples, Urgency.FINAL) as clip:
        hypothesis = await clip.decode(options, draft)
        return await clip.align(hypothesis) if align else hypothesis


def features(samples, bins=80):
    extractor = transformers.WhisperFeatureExtractor(feature_size=bins)
    return extractor(samples, sampling_rate=16_000, return_tensors="pt", return_attention_mask=True)


async def test_the_padded_path_gives_the_tokens_and_word_times_of_transformers():
    folder = hub.fetch(support.SPEECH_MODEL)
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(
        folder, attn_implementation="eager"
    )
    clips = [support.speak(sentence) for sentence in SENTENCES]
    with exact(folder) as recognizer:
        ours = await asyncio.gather(*(decode(recognizer, clip, align=True) for clip in clips))

    for clip, hypothesis in zip(clips, ours, strict=True):
        theirs = reference.generate(**features(clip), language="en", return_token_timestamps=True)
        pairs = zip(
            theirs["sequences"][0].tolist(), theirs["token_timestamps"][0].tolist(), strict=True
        )
        tokens, ends = zip(*[pair for pair in pairs if pair[0] < 50_257], strict=True)
        assert hypothesis.tokens == list(tokens)
        # transformers gives each token the time at which it ends, which starts the next.
        firsts = np.cumsum([len(word.pieces) for word in hypothesis.words[:-1]])
        errors = [
            abs(w.start - ends[i - 1]) for w, i in zip(hypothesis.words[1:], firsts, strict=True)
        ]
        assert np.median(errors) <= 0.04


@pytest.mark.parametrize(
    ("settings", "multilingual"),
    [
        ({"num_mel_bins": 128, "decoder_layers": 1, "vocab_size": 51_866}, True),  # as turbo
        ({"decoder_layers": 2, "vocab_size": 51_864}, False),  # as .en
    ],
)
async def test_other_shapes_of_checkpoint_score_as_in_transformers(
    tmp_path, settings, multilingual
):
    reference = random_whisper(tmp_path, **settings)
    clip = support.speak(SENTENCES[1])
    with exact(tmp_path, "auto") as recognizer:
        short = dataclasses.replace(ENGLISH, sampling=Sampling(max_tokens=6))
        with recognizer.clips.open(clip, Urgency.FINAL) as heard:
            command = heard.command(short)
            output = await heard.run(command)
        vocabulary = recognizer.clips.vocabulary
    assert (vocabulary.multilingual, vocabulary.translates) == (multilingual, False)

    inputs = features(clip, reference.config.num_mel_bins).input_features
    with torch.no_grad():
        ids = torch.tensor([[*command.prompt, *output.tokens[:-1]]])
        logits = reference(inputs, decoder_input_ids=ids).logits[0]
    no_speech = logits[0].log_softmax(-1)[vocabulary.no_speech].item()
    assert output.probed == pytest.approx([no_speech], abs=1e-3)
    assert logits[-6:, : vocabulary.end].argmax(-1).tolist() == output.tokens


async def test_the_default_path_hears_the_same_alone_in_a_batch_and_with_any_draft(recognizer):
    clips = [support.speak(sentence) for sentence in SENTENCES]
    alone = [await decode(recognizer, clip) for clip in clips]
    assert [support.words(h.text) for h in alone] == list(map(support.words, SENTENCES))
    assert await asyncio.gather(*(decode(recognizer, clip) for clip in clips)) == alone
    for draft in (
        alone[0].tokens,
        alone[1].tokens,
        [*alone[0].tokens[:3], 9, *alone[0].tokens[4:]],
    ):
        assert await decode(recognizer, clips[0], draft=draft) == alone[0]


@pytest.mark.parametrize("samples", [0, 1, 319, 320, 321, 479_999, 480_000])
async def test_a_clip_of_any_length_is_answered(recognizer, samples):
    hypothesis = await decode(recognizer, np.zeros(samples, np.float32), align=True)
    assert hypothesis.finish_reason and hypothesis.no_speech_prob > 0.5


async def test_long_hints_share_one_budget(recognizer):
    hinted = Options(language="en", prompt="Some words. " * 600, hotwords="kitchen, light, " * 600)
    with recognizer.clips.open(samples := support.speak(SENTENCES[1]), Urgency.FINAL) as clip:
        assert len(clip.command(hinted).prompt) <= 224
    stretch = Stretch(0, samples, np.ones(len(samples) // FRAME, np.float32), Cutting())
    assert "kitchen" in (await recognizer.decode(stretch, hinted, Prior())).text.lower()
