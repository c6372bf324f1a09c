from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from antiphon.kernels import cpu
from antiphon.kernels.operands import (
    Activation,
    DistanceKeys,
    Draw,
    Modulation,
    Norm,
    Pages,
    Strided,
    input_factor,
)
from antiphon.kernels.quantization import PackedWeight, fake_quantize, hadamard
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


@pytest.fixture(scope="module", autouse=True)
def _several_threads():
    """`make test` gives each worker one thread, with which no kernel would share out its work."""
    usual = torch.get_num_threads()
    torch.set_num_threads(max(usual, 2))
    yield
    torch.set_num_threads(usual)


def test_the_c_kernels_are_built_and_find_the_threads_of_torch():
    assert "portable" in cpu.available()
    assert cpu._torch_function("GOMP_parallel") and cpu._torch_function("omp_set_num_threads")


def test_callers_that_share_the_helpers_get_what_they_get_alone_and_torch_its_threads_back():
    kernels, weight = cpu.CpuKernels(cpu.available()[0]), PackedWeight.pack(torch.randn(1024, 256))
    rows = [torch.randn(count, 256) for count in (1, 20, 3)]
    expected = [kernels.linear(x, weight) for x in rows]

    def call(x, y):
        threads = torch.get_num_threads()
        with kernels.own_thread_pool():
            assert torch.get_num_threads() == 1
            assert all(torch.equal(kernels.linear(x, weight), y) for _ in range(2_000))
        assert torch.get_num_threads() == threads

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(call, rows, expected))


@pytest.mark.parametrize(("bits", "most"), [(8, 0.01), (4, 0.1)])
@pytest.mark.parametrize("inputs", [96, 192, 256])
def test_packing_errs_little_even_beside_an_outlier_or_an_offset(bits, most, inputs):
    torch.manual_seed(0)
    weight = torch.randn(70, inputs)
    weight[:20, 5] *= 100
    weight[20:40] += 3
    weight[69] = 0
    packed = PackedWeight.pack(weight, bits)
    for rows in torch.arange(69).split(20):
        assert (packed.rows(rows) - weight[rows]).norm() < most * weight[rows].norm()
        assert (fake_quantize(weight[rows], packed.group) - weight[rows]).norm() < 0.01 * weight[
            rows
        ].norm()
    assert not packed.unpack()[69].any()


@pytest.mark.parametrize(("long_spans", "most"), [(False, 0.0105), (True, 0.012)])
def test_the_largest_groups_err_little_more(long_spans, most):
    weight = torch.randn(70, 1024, generator=torch.Generator().manual_seed(0))
    packed = PackedWeight.pack(weight, long_spans=long_spans)
    for rounded in (packed.unpack(), fake_quantize(weight, packed.group, packed.span)):
        assert (rounded - weight).norm() < most * weight.norm()


@given(
    rows=st.sampled_from([1, 2, 3, 4, 5, 6, 7, 8, 13, 32, 37, 141, 200]),
    inputs=st.sampled_from([32, 96, 192, 640, 768, 1024]),
    outputs=st.sampled_from([1, 16, 33, 200]),
    before=st.sampled_from([None, "rms", "layer", *Activation]),
    extras=st.booleans(),
    bits=st.sampled_from([8, 4]),
    long_spans=st.booleans(),
)
@example(  # one input is two millionths of a level from an edge
    rows=1, inputs=640, outputs=16, before=Activation.GELU, extras=False, bits=8, long_spans=True
)
def test_linear_equals_the_reference_and_ignores_the_batch(
    kernels, rows, inputs, outputs, before, extras, bits, long_spans
):
    torch.manual_seed(0)
    weight = PackedWeight.pack(
        torch.randn(outputs, inputs) / inputs**0.5, bits, long_spans=long_spans
    )
    x = torch.randn(rows, inputs * input_factor(before)) + 0.3
    if before in ("rms", "layer"):
        before = Norm(torch.randn(inputs), torch.randn(inputs) if before == "layer" else None, 1e-5)
    bias, residual = (torch.randn(outputs), torch.randn(rows, outputs)) if extras else (None, None)

    gain = 0.5 if extras else 1.0

    y = kernels.linear(x, weight, bias, before, residual, gain)

    alone = kernels.linear(x[-1:], weight, bias, before, residual[-1:] if extras else None, gain)
    assert torch.equal(alone, y[-1:])
    # An input at the edge of two int8 levels may round either way, which moves its whole row.
    # Few are, but a median shows that only among enough rows.
    x = torch.cat([x, torch.randn(8, x.shape[1])])
    residual = torch.cat([residual, torch.randn(8, outputs)]) if extras else None
    among = kernels.linear(x, weight, bias, before, residual, gain)
    assert torch.equal(among[:rows], y)
    error = (among - reference.linear(x, weight, bias, before, residual, gain)).abs()
    assert error.max() < 2e-2 and error.median() < 1e-5


@pytest.mark.parametrize(
    "pattern", [[1], [-1], [1, -1], [1, 1, 0, 0], [1] + [0] * 31, [1, 1] + [0] * 30]
)
@pytest.mark.parametrize(("inputs", "long_spans"), [(128, False), (512, False), (512, True)])
@pytest.mark.parametrize("bits", [8, 4])
def test_no_sum_overflows_when_inputs_and_weights_agree_wholly(
    kernels, pattern, inputs, long_spans, bits
):
    """The patterns are what the two sides are once rotated."""
    rows = torch.tensor(pattern * (inputs // len(pattern))) * torch.tensor([[3.0], [-3.0]])
    group = PackedWeight.pack(rows, bits).group
    rows = (rows.view(-1, group) @ hadamard(torch.eye(group))).view(2, -1)
    weight = PackedWeight.pack(rows, bits, long_spans=long_spans)
    y = kernels.linear(rows, weight)
    torch.testing.assert_close(y, rows @ weight.unpack().T, atol=0, rtol=0.015)
    torch.testing.assert_close(y, rows @ rows.T, atol=0, rtol=0.03 if bits == 8 else 0.15)


@pytest.mark.parametrize("bits", [8, 4])
def test_no_sum_overflows_when_a_few_rotated_inputs_hold_a_whole_group(kernels, bits):
    rotated = torch.zeros(1, 512).index_fill(1, torch.arange(64), 1)
    rows = rotated @ hadamard(torch.eye(512))
    weight = PackedWeight.pack(rows, bits, long_spans=True)
    expected = rows @ weight.unpack().T
    torch.testing.assert_close(kernels.linear(rows, weight), expected, atol=0, rtol=0.015)


@pytest.mark.parametrize("how", ["rms", "layer", *Activation])
def test_norms_and_activations_equal_the_reference(kernels, how):
    torch.manual_seed(0)
    x = torch.randn(11, 96 * input_factor(how)) * torch.logspace(-3, 2, 11)[:, None]
    if isinstance(how, str):
        how = Norm(torch.randn(96), torch.randn(96) if how == "layer" else None, 1e-5)
    torch.testing.assert_close(kernels.prepare(x, how), reference.prepare(x, how))


@pytest.mark.parametrize("width", [96, 192, 256, 1024])
def test_embed_equals_the_reference(kernels, width):
    table, tokens = PackedWeight.pack(torch.randn(70, width)), ints([69, 0, 33, 0])
    assert torch.equal(kernels.embed(table, tokens), reference.embed(table, tokens))
    with pytest.raises(IndexError):
        kernels.embed(table, ints([70]))


@given(width=st.sampled_from([8, 16, 256]), rows=st.sampled_from([1, 70]), count=st.integers(1, 9))
def test_convolve_equals_the_reference(kernels, width, rows, count):
    torch.manual_seed(0)
    taps = torch.randint(-1, 5, (rows, count)).int()
    case = torch.randn(5, width), torch.randn(count, width), torch.randn(width), taps
    torch.testing.assert_close(kernels.convolve(*case), reference.convolve(*case))


@given(
    bins=st.sampled_from([1, 5, 10, 16]), channels=st.sampled_from([16, 48]), first=st.booleans()
)
def test_downsample_equals_the_reference(kernels, bins, channels, first):
    torch.manual_seed(0)
    last, before = (
        Strided(torch.randn(9, channels), torch.randn(channels), torch.randint(-1, 6, (6, 3)).int())
        for _ in range(2)
    )
    case = torch.randn(6, bins, 1 if first else channels), last, before if first else None
    torch.testing.assert_close(kernels.downsample(*case), reference.downsample(*case))


@given(
    rows=st.sampled_from([1, 7, 50, 1030]),
    channels=st.sampled_from([128, 256]),
    taps=st.sampled_from([1, 3]),
    dilation=st.sampled_from([1, 5]),
    snake=st.booleans(),
)
@settings(max_examples=15)
def test_conv1d_equals_the_reference_and_torch(kernels, rows, channels, taps, dilation, snake):
    torch.manual_seed(0)
    x, bias, residual = torch.randn(rows, channels), torch.randn(40), torch.randn(rows, 40)
    weight = torch.randn(40, taps, channels) / (taps * channels) ** 0.5
    scale, shift, frequency = torch.randn(3, channels)
    before = Modulation(scale, shift, frequency) if snake else Modulation(slope=0.1)
    case = (
        x,
        PackedWeight.pack(weight.flatten(1), max_group=cpu.CONV_CHANNELS),
        bias,
        dilation,
        before,
        residual,
    )
    found = kernels.conv1d(*case)
    torch.testing.assert_close(found, reference.conv1d(*case), atol=0.02, rtol=0)

    y = x * scale + shift
    y = y + (y * frequency).sin() ** 2 / frequency if snake else x.maximum(0.1 * x)
    exact = torch.conv1d(y.T, weight.mT, bias, padding="same", dilation=dilation).T + residual
    assert (found - exact).norm() < 0.02 * exact.norm()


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


@settings(max_examples=15)
@given(
    sequences=st.lists(
        st.tuples(st.integers(1, 20) | st.just(64), st.sampled_from([0, 1, 32])),
        min_size=1,
        max_size=3,
    ),
    dtype=cache_types,
)
def test_int16_attention_by_distance_is_near_the_reference_and_ignores_the_batch(
    kernels, sequences, dtype
):
    torch.manual_seed(0)
    sequences = [(new, new + past) for new, past in sequences]
    qkv, heads, pages, spans, *_ = distance_case(sequences, dtype=dtype)
    spans = spans._replace(allow_int16=True)
    rest = DistanceKeys(torch.randn(heads, 32, 192).to(dtype), torch.randn(heads, 32)), 96
    found = kernels.attend_by_distance(qkv, pages, spans, *rest)
    expected = reference.attend_by_distance(qkv, pages, spans, *rest)
    torch.testing.assert_close(found, expected, atol=3e-3, rtol=0)
    first, count = spans._replace(rows=spans.rows[:1]), sequences[0][0]
    assert torch.equal(kernels.attend_by_distance(qkv[:count], pages, first, *rest), found[:count])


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


@given(
    sequences=st.lists(
        st.tuples(st.integers(1, 30), st.sampled_from([0, 1, 17, 64, 300])), min_size=1, max_size=3
    ),
    group=st.integers(1, 2),
    size=sizes,
    dtype=cache_types,
    shared=st.booleans(),
)
def test_int16_attention_is_near_the_reference(kernels, sequences, group, size, dtype, shared):
    torch.manual_seed(0)
    options = {"group": group, "size": size, "dtype": dtype, "shared": shared}
    case = attention_case(sequences, block_size=32, causal=False, **options)
    in_int16 = kernels.attend(*case[:3], case[3]._replace(allow_int16=True), *case[4:])
    torch.testing.assert_close(in_int16, reference.attend(*case), atol=3e-3, rtol=0)


def test_no_sum_overflows_when_all_keys_and_values_agree(kernels):
    qkv, heads, pages, spans, _ = attention_case(
        [(7, 1500)], group=1, size=128, block_size=16, dtype=torch.bfloat16, causal=False
    )
    for tensor in (qkv, *pages):
        tensor.fill_(-3)
    in_int16 = kernels.attend(qkv, heads, pages, spans._replace(allow_int16=True))
    torch.testing.assert_close(in_int16, torch.full_like(in_int16, -3))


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
