import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from antiphon.kernels import cpu
from antiphon.kernels.operands import Activation, Draw, Int8Weight, Norm, Pages
from antiphon.kernels.reference import Kernels
from tests.kernels.cases import attention_case, distance_case, ints, random_pages
from tests.kernels.replay import BUILDS, replayed

reference = Kernels()
cache_types = st.sampled_from([torch.float32, torch.bfloat16])
sizes = st.sampled_from([16, 24, 64, 80, 128])


@pytest.fixture(
    scope="module",
    params=[*cpu.available(), *(pytest.param(build, marks=pytest.mark.slow) for build in BUILDS)],
)
def kernels(request, tmp_path_factory):
    if request.param in BUILDS:
        with replayed(request.param, tmp_path_factory.mktemp("build")) as elsewhere:
            yield elsewhere
    else:
        yield cpu.CpuKernels(request.param)


def test_the_c_kernels_are_built_and_find_the_threads_of_torch():
    assert "portable" in cpu.available()
    assert cpu._torch_openmp()


def test_packing_errs_by_at_most_half_a_step_of_each_group():
    torch.manual_seed(0)
    weight = torch.randn(70, 96) * torch.rand(1, 96) * 10
    weight[3] = 0
    groups = weight.view(70, 3, 32)
    halves = weight.view(70, 3, 8, 2, 2).square().sum((2, 4)).sqrt()
    steps = torch.maximum(groups.abs().amax(-1) / 126, halves.amax(-1) / 177)[..., None]
    error = (Int8Weight.pack(weight).unpack() - weight).view(70, 3, 32).abs()
    assert (error <= steps / 2).all()


@given(
    rows=st.sampled_from([1, 2, 3, 4, 5, 6, 7, 13, 101]),
    inputs=st.sampled_from([32, 96, 1024]),
    outputs=st.sampled_from([1, 16, 33, 200]),
    before=st.sampled_from([None, "rms", "layer", *Activation]),
    extras=st.booleans(),
)
def test_linear_equals_the_reference_and_ignores_the_batch(
    kernels, rows, inputs, outputs, before, extras
):
    torch.manual_seed(0)
    weight = Int8Weight.pack(torch.randn(outputs, inputs) / inputs**0.5)
    x = torch.randn(rows, inputs * (2 if before is Activation.SWIGLU else 1)) + 0.3
    if before in ("rms", "layer"):
        before = Norm(torch.randn(inputs), torch.randn(inputs) if before == "layer" else None, 1e-5)
    bias, residual = (torch.randn(outputs), torch.randn(rows, outputs)) if extras else (None, None)

    y = kernels.linear(x, weight, bias, before, residual)

    # An input at the edge of two int8 levels may round either way, but few are.
    error = (y - reference.linear(x, weight, bias, before, residual)).abs()
    assert error.max() < 2e-2 and error.median() < 1e-5
    alone = kernels.linear(x[-1:], weight, bias, before, residual[-1:] if extras else None)
    assert torch.equal(alone, y[-1:])


@pytest.mark.parametrize(
    "pattern", [[1], [-1], [1, -1], [1, 1, 0, 0], [1] + [0] * 31, [1, 1] + [0] * 30]
)
def test_no_sum_overflows_when_inputs_and_weights_agree_wholly(kernels, pattern):
    rows = torch.tensor(pattern * (64 // len(pattern)), dtype=torch.float32) * torch.tensor(
        [[3], [-3]]
    )
    y = kernels.linear(rows, Int8Weight.pack(rows))
    torch.testing.assert_close(y, rows @ rows.T, atol=0, rtol=0.03)


@given(width=st.sampled_from([8, 16, 256]), rows=st.sampled_from([1, 70]), count=st.integers(1, 9))
def test_convolve_equals_the_reference(kernels, width, rows, count):
    torch.manual_seed(0)
    taps = torch.randint(-1, 5, (rows, count)).int()
    case = torch.randn(5, width), torch.randn(count, width), torch.randn(width), taps
    torch.testing.assert_close(kernels.convolve(*case), reference.convolve(*case))


@given(
    sequences=st.lists(
        st.tuples(st.integers(1, 15), st.sampled_from([0, 1, 17, 300])), min_size=1, max_size=3
    ),
    group=st.integers(1, 2),
)
def test_attention_by_distance_equals_the_reference(kernels, sequences, group):
    torch.manual_seed(0)
    case = distance_case([(new, new + past) for new, past in sequences], group=group)
    torch.testing.assert_close(kernels.attend(*case), reference.attend(*case), atol=2e-5, rtol=0)


@given(size=sizes, dtype=cache_types, rotate=st.booleans(), tokens=st.sampled_from([1, 5, 70]))
def test_store_equals_the_reference(kernels, size, dtype, rotate, tokens):
    torch.manual_seed(0)
    pages, qkv = random_pages(6, 2, size, 16, dtype), torch.randn(tokens, 8 * size)
    slots, rotary = torch.randperm(96)[:tokens].int(), torch.randn(tokens, size) if rotate else None
    slots[1::4] = -1
    expected_pages, expected_qkv = Pages(*map(torch.clone, pages)), qkv.clone()

    kernels.store(qkv, pages, slots, rotary)
    reference.store(expected_qkv, expected_pages, slots, rotary)

    torch.testing.assert_close((qkv, pages), (expected_qkv, expected_pages))


@given(
    sequences=st.lists(
        st.tuples(st.integers(1, 15), st.sampled_from([0, 15, 16, 17, 64, 255, 256, 257, 600])),
        min_size=1,
        max_size=3,
    ),
    options=st.fixed_dictionaries(
        {
            "group": st.integers(1, 4),
            "size": sizes,
            "block_size": st.sampled_from([16, 32, 128]),
            "dtype": cache_types,
            "causal": st.booleans(),
            "window": st.sampled_from([0, 3, 300]),
            "shared": st.booleans(),
        }
    ),
)
def test_attention_equals_the_reference(kernels, sequences, options):
    torch.manual_seed(0)
    case = attention_case(sequences, **options)
    torch.testing.assert_close(kernels.attend(*case), reference.attend(*case), atol=2e-5, rtol=0)


@pytest.mark.parametrize("window", [0, 5])
def test_a_query_attends_alike_in_a_prefill_and_alone(kernels, window):
    torch.manual_seed(0)
    qkv, heads, pages, spans, _ = attention_case(
        [(20, 265)], group=3, size=64, block_size=16, dtype=torch.bfloat16, causal=True
    )
    spans = spans._replace(window=window)
    together = kernels.attend(qkv, heads, pages, spans)
    for i in range(20):
        one = spans._replace(starts=ints([0, 1]), lengths=ints([246 + i]))
        assert torch.equal(kernels.attend(qkv[i : i + 1], heads, pages, one)[0], together[i])


@given(
    width=st.sampled_from([1, 17, 1000]),
    draws=st.lists(
        st.builds(
            Draw,
            temperature=st.sampled_from([0, 1e-6, 0.7, 2]),
            top_k=st.sampled_from([0, 1, 5, 5000]),
            top_p=st.sampled_from([1e-6, 0.5, 0.9, 1]),
            min_p=st.sampled_from([0, 0.1, 1]),
            uniform=st.sampled_from([0, 0.123, 0.5, 0.987]),
        ),
        min_size=1,
        max_size=4,
    ),
)
def test_sampling_and_scoring_equal_the_reference(kernels, width, draws):
    torch.manual_seed(0)
    logits, draws = 3 * torch.randn(len(draws), width), torch.tensor(draws, dtype=torch.float32)
    logits[:, 1::3] = -torch.inf
    tokens = kernels.sample(logits, draws)
    assert torch.equal(tokens, reference.sample(logits, draws))
    torch.testing.assert_close(kernels.score(logits, tokens), reference.score(logits, tokens))


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_row_with_no_possible_token_gives_minus_one(kernels, temperature):
    logits = torch.zeros(3, 40)
    logits[0], logits[1, 7], logits[2, 9] = -torch.inf, torch.nan, 100
    draws = torch.tensor([Draw(temperature, 0, 1, 0, 0.5)] * 3)
    for back_end in (kernels, reference):
        assert back_end.sample(logits, draws).tolist() == [-1, -1, 9]
