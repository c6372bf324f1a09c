import collections
import itertools

import numpy as np
import pytest
import torch
import transformers

from antiphon.asr.parakeet import tasks
from antiphon.asr.parakeet.search import Search
from antiphon.asr.parakeet.tasks import DecodeTask, Rules
from antiphon.asr.parakeet.worker import ParakeetWorker
from antiphon.audio.mel import NormalizedLogMel
from antiphon.config.engine import EngineArgs
from antiphon.config.models import SpeechArgs
from antiphon.engine.scheduling.blocks import Context
from antiphon.engine.worker import Assignment
from antiphon.errors import StartupError
from antiphon.kernels import cpu
from antiphon.models.parakeet.conformer import EncoderInput
from antiphon.models.parakeet.model import Head, Transducer
from tests.models.tiny import random_parakeet
from tests.support import speak

SENTENCES = ["The quick brown fox jumps over the lazy dog.", "Yes.", "Please turn on the light."]


def load(folder, **settings):
    args = EngineArgs(**{"quantization": None, "download_dir": str(folder / "cache")} | settings)
    return ParakeetWorker(SpeechArgs(speech_model=str(folder)), args)


def finished(steps):
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value


def hear(worker, *jobs):
    """Each job is a task, or a task and its context."""
    work = [Assignment(*job) if isinstance(job, tuple) else Assignment(job, None) for job in jobs]
    return [paths.plain for paths in finished(worker.compute(work))]


def features(samples):
    return transformers.ParakeetFeatureExtractor()(samples, sampling_rate=16_000)


def mel(samples):
    return NormalizedLogMel(80, torch.device("cpu"))(torch.tensor(samples))


def places(emissions):
    return [(each.token, each.frame) for each in emissions]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    random_parakeet(folder := tmp_path_factory.mktemp("parakeet"))
    return folder


@pytest.fixture(scope="module")
def worker(folder):
    return load(folder)


@pytest.fixture(scope="module")
def long_clip():
    return np.concatenate([speak(sentence) for sentence in SENTENCES * 2])


def test_the_spectrogram_is_that_of_transformers():
    theirs, ours = features(clip := speak(SENTENCES[0])), mel(clip)
    assert len(ours) == theirs.attention_mask.sum()
    torch.testing.assert_close(ours, theirs.input_features[0, : len(ours)], atol=2e-3, rtol=0)


@pytest.mark.parametrize("bias", [False, True])
@torch.no_grad()
def test_a_ragged_batch_is_encoded_as_transformers_encodes_each_clip(tmp_path, bias):
    settings = dict.fromkeys(["attention_bias", "convolution_bias", "scale_input"], bias)
    reference = random_parakeet(tmp_path, **settings)
    mels = [mel(speak(sentence)) for sentence in SENTENCES]
    encoded = finished(load(tmp_path).model.encoder.encode(list(map(EncoderInput, mels))))
    for each, (ours, _) in zip(mels, encoded, strict=True):
        theirs = reference.encoder(each[None]).last_hidden_state[0]
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("head", ["TDT", "RNNT", "CTC"])
@torch.no_grad()
def test_each_head_gives_the_tokens_of_transformers(tmp_path, head):
    reference = random_parakeet(tmp_path, head)
    clips = [speak(sentence) for sentence in SENTENCES]
    ours = hear(worker := load(tmp_path), *(DecodeTask(clip, Rules()) for clip in clips))
    for clip, emissions in zip(clips, ours, strict=True):
        theirs = reference.generate(mel(clip)[None], **{} if head == "CTC" else {"max_length": 999})
        tokens = getattr(theirs, "sequences", theirs)[0].tolist()
        if head == "CTC":
            tokens = torch.tensor(tokens).unique_consecutive().tolist()
        tokens = [token for token in tokens if token != worker.model.head.blank]
        assert [each.token for each in emissions] == tokens
    assert len({each.token for each in ours[0]}) > 2


@pytest.mark.parametrize("head", ["TDT", "RNNT", "CTC"])
@pytest.mark.parametrize("kernels", cpu.available())
def test_the_greedy_search_takes_the_steps_of_the_general_one(tmp_path, monkeypatch, head, kernels):
    """In int8 the greedy search of a transducer runs in C, and the head's own is its reference."""
    monkeypatch.setenv("ANTIPHON_KERNELS", kernels)
    random_parakeet(tmp_path, head)
    worker, latin = load(tmp_path, quantization="int8"), Rules(alphabets=frozenset(["LATIN"]))
    jobs = [DecodeTask(speak(text), rules) for text in SENTENCES[1:] for rules in (Rules(), latin)]

    def figures():
        return [figure for path in hear(worker, *jobs) for emission in path for figure in emission]

    fast = figures()
    monkeypatch.setattr(Transducer, "greedy_search", Head.greedy_search)
    assert fast and fast == pytest.approx(figures(), abs=0.02)
    monkeypatch.setattr(Search, "is_greedy", False)
    assert fast == pytest.approx(figures(), abs=0.02)


@torch.no_grad()
def test_a_frozen_past_gives_the_frames_that_the_whole_clip_gave(worker, long_clip):
    whole, encode = mel(long_clip), worker.model.encoder.encode
    [(frames, past)] = finished(encode([EncoderInput(whole, freeze=37)]))
    _, (rest, _) = finished(encode([EncoderInput(whole[:99]), EncoderInput(whole, past)]))
    torch.testing.assert_close(rest, frames[37:], atol=1e-3, rtol=0)


def test_taped_passes_that_interleave_give_what_single_calls_do(tmp_path, long_clip):
    random_parakeet(tmp_path)
    taped, plain = (load(tmp_path, quantization="int8").model.encoder for _ in range(2))
    assert taped._taped.tape
    plain._taped.tape, whole = None, mel(long_clip)

    def frames(encoder):
        [(_, past)] = finished(encoder.encode([EncoderInput(whole[:400], freeze=24)]))
        long = encoder.encode([EncoderInput(whole[:99]), EncoderInput(whole, past, 48)])
        collections.deque(itertools.islice(long, 8))
        cutting_in = finished(encoder.encode([EncoderInput(whole[:99])]))
        return [x for x, _ in cutting_in + finished(long)]

    alone, batched, _ = found = frames(taped)
    assert torch.equal(alone, batched) and all(map(torch.equal, found, frames(plain)))


def test_a_context_saves_work_and_changes_no_token(worker, long_clip, monkeypatch):
    context, blocks = Context([], 0, {}), tasks.blocks_in(len(long_clip))
    [expected] = hear(worker, DecodeTask(long_clip, Rules(), blocks))
    for count in range(1, blocks + 1):
        early = long_clip[: tasks.samples_for(count)]
        hear(worker, (DecodeTask(early, Rules(), count, rest=False), context))

    rows = []

    def counted(excerpts, encode=worker.model.encoder.encode):
        rows.extend(each.frames - each.past.frames for each in excerpts)
        return encode(excerpts)

    monkeypatch.setattr(worker.model.encoder, "encode", counted)
    assert places(*hear(worker, (DecodeTask(long_clip, Rules(), blocks), context))) == places(
        expected
    )
    assert blocks > 2 and sum(rows) <= 2 * tasks.BLOCK + 1


def test_a_pass_that_is_dropped_midway_leaves_its_stream_whole(worker, long_clip):
    context, task = Context([], 0, {}), DecodeTask(long_clip, Rules(), 3)
    steps = sum(1 for _ in worker.compute([Assignment(task, None)]))
    collections.deque(
        zip(range(steps // 2), worker.compute([Assignment(task, context)]), strict=False)
    )
    assert context.state
    assert places(*hear(worker, (task, context))) == places(*hear(worker, task))


def test_a_variant_without_code_is_refused_by_name(tmp_path):
    random_parakeet(tmp_path, subsampling_factor=4)
    with pytest.raises(StartupError, match="subsampling_factor must be 8, not 4"):
        load(tmp_path)


class TestPackedWeights:
    @pytest.fixture
    def start(self, tmp_path, monkeypatch):
        monkeypatch.setattr("antiphon.models.files.packed._MIN_BYTES", 0)
        random_parakeet(tmp_path)
        task = DecodeTask(speak(SENTENCES[0]), Rules())
        return lambda **settings: hear(load(tmp_path, quantization="int8", **settings), task)

    def test_the_second_start_maps_them(self, start, monkeypatch):
        first = start()
        monkeypatch.setattr("antiphon.models.files.packed._save", None)
        assert start() == first

    @pytest.mark.parametrize(
        "damage",
        [lambda _: b"", lambda data: data[:9999], lambda d: d[:30_000] + bytes(99) + d[30_099:]],
        ids=["empty", "cut short", "overwritten"],
    )
    def test_a_damaged_file_is_made_again(self, start, tmp_path, damage):
        first, [path] = start(), tmp_path.glob("cache/*/*")
        path.write_bytes(damaged := damage(path.read_bytes()))
        assert start() == first and path.read_bytes() != damaged

    def test_a_changed_checkpoint_gets_its_own_and_few_are_kept(self, start, tmp_path, monkeypatch):
        results, [path] = [start()], tmp_path.glob("cache/*/*")
        monkeypatch.setattr("antiphon.models.files.packed._MAX_BYTES", 4.5 * path.stat().st_size)
        for _ in range(5):
            model = transformers.ParakeetForTDT.from_pretrained(tmp_path)
            model.encoder_projector.weight.data.neg_()
            model.save_pretrained(tmp_path)
            results.append(start())
        assert results[0] == results[2] != results[1] == results[5]
        assert len(list(tmp_path.glob("cache/*/*"))) == 4

    def test_a_folder_that_cannot_be_written_only_costs_time(self, start, tmp_path, caplog):
        assert start(download_dir=str(tmp_path / "config.json")) == start()
        assert "cannot be kept" in caplog.text
