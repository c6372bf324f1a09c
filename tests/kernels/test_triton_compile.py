"""Compiles the kernels down to machine code, with the arguments that the engine really passes."""

import re
import types

import pytest
import torch

triton = pytest.importorskip("triton", reason="Triton is built for Linux alone")

from triton.backends.compiler import GPUTarget  # noqa: E402

from antiphon.kernels.operands import Pages, Spans  # noqa: E402
from tests.gpu import dummies  # noqa: E402
from tests.kernels import meta  # noqa: E402

pytestmark = pytest.mark.slow

SHARED_BYTES = {80: 99 * 2**10, 90: 227 * 2**10}  # sm_80's code also serves sm_86 and sm_89


class Compiling(meta.Unlaunched):
    def __init__(self, architecture):
        super().__init__()
        self.architecture = architecture
        self.compiled = {}

    def launch(self, kernel, grid, *operands, **constants):
        binary = kernel.run(*operands, grid=grid, warmup=True, enable_fp_fusion=True, **constants)
        assert binary.asm["cubin"] and binary.metadata.shared <= SHARED_BYTES[self.architecture]
        self.compiled[binary.hash] = binary


@pytest.fixture(params=SHARED_BYTES, ids="sm_{}".format)
def kernels(request, monkeypatch):
    driver = types.SimpleNamespace(
        get_current_device=lambda: request.param,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", request.param, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    return Compiling(request.param)


@pytest.mark.parametrize(
    "config", [meta.LLAMA, meta.WHISPER, meta.PARAKEET], ids=lambda c: c["model_type"]
)
def test_every_kernel_compiles_at_start_and_none_while_serving(
    kernels, monkeypatch, tmp_path, config
):
    with meta.Crossings():
        core = meta.engine(monkeypatch, tmp_path, config, kernels)
        at_start = set(kernels.compiled)
        dummies.run(core, meta.plain_commands(config))

    assert set(kernels.compiled) == at_start
    names = {binary.name for binary in kernels.compiled.values()}
    own = {"convolve"} if config is meta.PARAKEET else {"merge", "scatter", "score"}
    assert names == {"attend", "norm", "activate", "store", "sample", *own}


def attend(kernels, size, queries, dtype, cached, block_size=16):
    pages = Pages(
        torch.empty(9, 2, size, block_size, dtype=cached, device=meta.META),
        torch.empty(9, 2, block_size, size, dtype=cached, device=meta.META),
    )
    table = torch.empty(2, 2, dtype=torch.int32, device=meta.META)
    spans = Spans(table[0], table[0, :1], table[0, :1], table, queries, causal=True)
    qkv = torch.empty(queries, 12 * size, dtype=dtype, device=meta.META)
    kernels.attend(qkv, 8, pages, spans)


@pytest.mark.parametrize(
    ("size", "dtype", "cached"),
    [
        (80, torch.float16, torch.float16),
        (256, torch.bfloat16, torch.bfloat16),
        (128, torch.bfloat16, torch.float16),
        (128, torch.float32, torch.float32),
    ],
)
def test_attention_fits_in_shared_memory_for_other_heads_and_types(kernels, size, dtype, cached):
    attend(kernels, size, 100, dtype, cached)
    assert len(kernels.compiled) == 1


@pytest.mark.parametrize(("size", "queries"), [(128, 1), (128, 100), (64, 1), (64, 100)])
def test_attention_streams_the_cache_in_wide_asynchronous_loads(kernels, size, queries):
    attend(kernels, size, queries, torch.bfloat16, torch.bfloat16)
    [binary] = kernels.compiled.values()
    assert re.search(r"cp\.async\.cg\.shared\.global.*0x10", binary.asm["ptx"])
    assert "ld.global.b16" not in binary.asm["ptx"]
