"""These tests run the Triton kernels: on a GPU, or with TRITON_INTERPRET=1 on a CPU.

Triton reads that variable when it is imported, so without a GPU the main suite leaves this folder
to a process of its own, which tests/kernels/test_triton.py starts.
"""

import os

import pytest
import torch

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"

if not INTERPRETED and not torch.cuda.is_available():
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def device():
    return torch.device("cpu" if INTERPRETED else "cuda")


@pytest.fixture(scope="session")
def kernels():
    from antiphon.kernels.triton.backend import TritonKernels

    return TritonKernels(processors=8)  # so few that small cases are both split and not


@pytest.fixture(autouse=True)
def _bfloat16_matmuls(monkeypatch):
    """The interpreter would multiply the bits of bfloat16 as integers."""
    if INTERPRETED:
        from triton import language
        from triton.runtime.interpreter import InterpreterBuilder

        def widened(builder, a, b, *rest, dot=InterpreterBuilder.create_dot):
            if a.dtype == language.bfloat16:
                a, b = (builder.cast_impl(x, language.float32) for x in (a, b))
            return dot(builder, a, b, *rest)

        monkeypatch.setattr(InterpreterBuilder, "create_dot", widened)
