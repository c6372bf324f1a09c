"""What a pass would ask of a GPU, counted on meta tensors."""

import collections
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from antiphon.asr.parakeet.search import Search, advance
from antiphon.asr.parakeet.tasks import STRIDE, Rules
from antiphon.asr.parakeet.vocabulary import Pieces
from antiphon.audio.mel import NormalizedLogMel
from antiphon.models.device.platform import Platform
from antiphon.models.layers import Weights
from antiphon.models.parakeet.conformer import Conformer, EncoderCache, EncoderInput
from tests.gpu import dummies
from tests.kernels import meta
from tests.models.test_parakeet import finished


class Launches(TorchDispatchMode):
    """Counts the operations that compute on the device."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        on_device = any(torch.is_tensor(x) and x.is_meta for x in tree_leaves((args, result)))
        self.count += on_device and not function.is_view and "empty" not in function.__name__
        return result


@pytest.fixture
def search(monkeypatch, tmp_path):
    """Returns the launches, the waits and the numbers copied back, for so many searches."""
    with meta.Crossings():
        core = meta.engine(monkeypatch, tmp_path, dummies.SMALL_PARAKEET, meta.Unlaunched())
    head, pieces = core.workers["speech"].model.head, Pieces(tmp_path)

    def search(streams, frames, rules):
        state = torch.zeros(head.state_size, device=meta.META, dtype=torch.bfloat16)
        work = [
            (Search(head, pieces, rules, state), state.new_zeros(frames - i % 2, 16))
            for i in range(streams)
        ]
        with meta.Crossings() as crossings, Launches() as launches:
            collections.deque(advance(head, work))
        return launches.count, crossings.counts["out"], crossings.numbers_out

    return search


def test_a_greedy_search_waits_twice_and_its_launches_do_not_grow_with_the_streams(search):
    rules = Rules(alphabets=frozenset(["LATIN"]))
    (few, waits, numbers), (many, *_) = search(2, 12, rules), search(50, 12, rules)
    assert few == many and waits <= 2 and numbers < 2 * 100


def test_a_beam_waits_once_a_step_and_copies_only_its_candidates(search):
    rules = Rules(beams=2)
    (few, waits, numbers), (many, *_) = search(2, 3, rules), search(50, 3, rules)
    assert few == many and waits == 3 and numbers < 2 * 3 * 20


def test_the_launches_of_the_spectrogram_and_the_encoder_do_not_grow_with_the_streams():
    kernels, mel = meta.Unlaunched(), NormalizedLogMel(128, meta.META)
    weights = Weights(Platform(kernels, meta.META, torch.bfloat16, torch.bfloat16, bits=0))
    encoder = Conformer(weights, meta.PARAKEET["encoder_config"], 100)

    def launches(streams):
        """Each stream freezes a block, and then another after it."""
        pasts = [EncoderCache()] * streams
        with Launches() as counted, mock.patch.object(kernels, "launch") as triton:
            for frames in (24, 48):
                waves = [torch.zeros((frames + 20 + i) * STRIDE) for i in range(streams)]
                inputs = list(map(EncoderInput, mel.batch(waves), pasts, [frames] * streams))
                pasts = [past for _, past in finished(encoder.encode(inputs))]
        return counted.count, triton.call_count

    assert all(few := launches(2)) and launches(7) == few
