import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from antiphon.kernels.check import MismatchError, check
from antiphon.kernels.operands import Activation, Draw, Norm
from antiphon.kernels.reference import Kernels
from antiphon.kernels.triton import backend
from tests.kernels.cases import attention_case, distance_case, ints, random_pages

reference = Kernels()
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
TOLERANCES = {F32: 1e-4, F16: 5e-3, BF16: 4e-2}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def agree(kernels, device):
    """Compares an operation's result and its operands afterwards with the reference's on a CPU."""

    def compare(operation, *operands, dtype=F32):
        own = tree_map_only(torch.Tensor, lambda x: x.to(device, copy=True), operands)
        results = getattr(kernels, operation)(*own), getattr(reference, operation)(*operands)
        for actual, expected in zip(
            *map(_tensors, zip(results, (own, operands), strict=True)), strict=True
        ):
            tolerance = TOLERANCES[dtype] if expected.is_floating_point() else 0
            torch.testing.assert_close(
                actual.cpu(), expected, atol=tolerance, rtol=tolerance, equal_nan=True
            )

    return compare


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@pytest.mark.parametrize(("dtype", "width"), [(F32, 24), (F16, 1280), (BF16, 2050)])
@pytest.mark.parametrize("how", ["rms", "layer", *Activation])
def test_norms_and_activations_equal_the_reference(agree, dtype, width, how):
    if how in ("rms", "layer"):
        weight, bias = torch.randn(2, width).to(dtype)
        how = Norm(weight, bias if how == "layer" else None, 1e-5)
    agree("prepare", torch.randn(2, width).to(dtype) + 0.5, how, dtype=dtype)


def test_heads_inside_a_wider_tensor_are_normalised(kernels, device):
    heads = torch.randn(2, 5, 24, device=device)[:, 1:3]
    norm = Norm(torch.randn(24, device=device), None, 1e-6)
    torch.testing.assert_close(kernels.prepare(heads, norm), reference.prepare(heads, norm))


@pytest.mark.parametrize("bias", [False, True])
def test_a_projection_adds_its_residual_and_leaves_it_unchanged(agree, bias):
    x, weight, residual = torch.randn(3, 40), torch.randn(7, 20), torch.randn(3, 7)
    agree("linear", x, weight, torch.randn(7) if bias else None, Activation.SWIGLU, residual)


@pytest.mark.parametrize(
    ("tokens", "size", "block_size", "dtype", "cached", "rotate"),
    [
        (1, 128, 16, BF16, BF16, True),
        (17, 24, 16, F32, F32, True),
        (16, 80, 32, F32, F16, True),
        (33, 64, 16, F16, F16, False),
    ],
)
def test_store_equals_the_reference(agree, tokens, size, block_size, dtype, cached, rotate):
    pages, slots = random_pages(4, 2, size, block_size, cached), torch.randperm(64)[:tokens].int()
    slots[1::4] = -1
    qkv, rotary = torch.randn(tokens, 7 * size).to(dtype), torch.randn(tokens, size)
    agree("store", qkv, pages, slots, rotary if rotate else None, dtype=cached)


ATTENTION = {
    "decoding at block edges": ([(1, 1), (1, 15), (1, 16), (1, 17), (1, 64), (1, 65)], {}),
    "decoding, split": ([(1, 790), (1, 3)], {"size": 128, "dtype": BF16}),
    "a window, split": ([(2, 600)], {"window": 70, "block_size": 32}),
    "drafts and padding": ([(5, 66), (0, 0), (2, 0), (1, 9)], {"group": 3, "size": 80}),
    "a whole prompt": ([(33, 33)], {"size": 16, "dtype": F16}),
    "a later chunk in a window": ([(1, 7), (20, 140)], {"window": 5, "group": 7, "size": 24}),
    "the largest heads and blocks": ([(5, 37)], {"size": 256, "block_size": 128, "dtype": F16}),
    "the encoder": ([(65, 65)], {"causal": False, "shared": True, "group": 1, "dtype": F16}),
    "cross, split": ([(3, 520), (1, 0)], {"causal": False, "shared": True, "group": 1}),
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_equals_the_reference(agree, name):
    sequences, options = ATTENTION[name]
    options = {"group": 4, "size": 64, "block_size": 16, "dtype": F32, "causal": True} | options
    qkv, *rest = attention_case(sequences, **options)
    agree("attend", qkv.to(options["dtype"]), *rest, dtype=options["dtype"])


@pytest.mark.parametrize("sequences", [[(33, 33), (2, 2)], [(5, 70)], [(1, 600)]])
def test_attention_by_distance_equals_the_reference(agree, sequences):
    agree("attend", *distance_case(sequences))


@pytest.mark.parametrize(("width", "dtype"), [(24, F32), (1024, BF16)])
def test_convolve_equals_the_reference(agree, width, dtype):
    x, weight, bias = torch.randn(15, width).to(dtype).split([5, 9, 1])
    agree("convolve", x, weight, bias[0], torch.randint(-1, 5, (7, 9)).int(), dtype=dtype)


@pytest.mark.slow
def test_attention_finds_its_sequence_among_hundreds(agree):
    sequences = [(1, 3), *[(0, 0)] * 256, (9, 20), (1, 5)]
    case = attention_case(sequences, group=2, size=16, block_size=16, dtype=F32, causal=True)
    agree("attend", *case)


def test_attention_reads_a_cache_of_another_type(agree):
    agree(
        "attend",
        *attention_case([(2, 20)], group=2, size=32, block_size=16, dtype=BF16, causal=True),
    )


@pytest.mark.parametrize("width", [1, 17, 150])
def test_sampling_and_scoring_equal_the_reference(agree, monkeypatch, width):
    monkeypatch.setattr(backend, "_LOGIT_TILE", 64)
    draws = torch.tensor(
        [
            Draw(0, 0, 1, 0, 0),
            Draw(1e-6, 0, 1, 0, 0.5),
            Draw(2, 0, 1, 0, 0.987),
            Draw(2, 5, 1, 0, 0.987),
            Draw(0.7, 1, 1, 0, 0.9),
            Draw(3, 5000, 0.5, 0, 0.987),
            Draw(1, 0, 1e-6, 0, 0.6),
            Draw(3, 20, 0.9, 0.1, 0.123),
            Draw(1, 9, 1, 1, 0),
        ]
    )
    logits = (6 * torch.randn(len(draws), width)).round() / 2  # with ties
    logits[:, 1::3] = -torch.inf
    agree("sample", logits, draws)
    agree("score", logits, reference.sample(logits, draws))


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_row_with_no_possible_token_gives_minus_one(kernels, device, temperature):
    logits = torch.zeros(4, 40, device=device)
    logits[0], logits[1, 7], logits[2, 3], logits[3, 9] = -torch.inf, torch.nan, torch.inf, 100
    draws = torch.tensor([Draw(temperature, 0, 1, 0, 0.5)] * 4, device=device)
    assert kernels.sample(logits, draws).tolist() == [-1, -1, -1, 9]


@pytest.mark.parametrize("count", [0, 1, 1025])
def test_staged_writes_equal_the_reference(agree, count):
    places = torch.randperm(2000)[:count].int()
    agree("scatter", ints([-1] * 2000), places, ints(range(count)))


def test_the_check_at_start_passes(kernels, device):
    check(kernels, device, BF16, BF16)


def test_the_check_at_start_finds_a_kernel_that_ignores_the_mask(device):
    class Faulty(Kernels):
        def attend(self, qkv, heads, pages, spans, *rest, **named):
            return super().attend(qkv, heads, pages, spans._replace(causal=False), *rest, **named)

    with pytest.raises(MismatchError, match="attention for prefill is wrong"):
        check(Faulty(), device, BF16, BF16)
