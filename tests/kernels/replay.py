"""The C kernels in another process: built for Arm under an emulator, or with a sanitizer."""

import contextlib
import ctypes
import functools
import shutil
import struct
import subprocess
import types
from pathlib import Path
from unittest import mock

import torch

from antiphon.kernels import cpu
from tests import support

KERNELS = ("linear", "store", "attend", "sample", "score", "convolve")  # as in replay.c
MOST = 24
SANITIZED = ["gcc", "-O1", "-fsanitize=address"]
BUILDS = {
    "emulated neon": (
        ["aarch64-linux-gnu-gcc", "-O3", "-static", "-march=armv8.2-a+dotprod"],
        ["qemu-aarch64"],
    ),
    "sanitized portable": (SANITIZED, []),
    "sanitized native": ([*SANITIZED, "-march=native"], []),
}


@contextlib.contextmanager
def replayed(build, folder):
    compiler, emulator = BUILDS[build]
    for program in (compiler[0], *emulator):
        if not shutil.which(program):
            support.unavailable(f"needs {program}")
    sources = [*Path(cpu.__file__).with_name("csrc").glob("*.c"), Path(__file__).with_suffix(".c")]
    subprocess.run(
        [*compiler, "-ffp-contract=off", *sources, "-lm", "-o", folder / "replay"], check=True
    )
    sizes, data_ptr = {}, torch.Tensor.data_ptr

    def noting_size(tensor):
        sizes[data_ptr(tensor)] = tensor.nbytes
        return data_ptr(tensor)

    def call(name, *arguments):
        typed = list(zip(cpu._SIGNATURES[name].replace(" ", ""), arguments, strict=True))
        real = next((value for code, value in typed if code == "f"), 0)
        integers = [
            (v or 0, sizes[v] if code == "p" and v else 0) for code, v in typed if code != "f"
        ]
        values, lengths = zip(*integers, *[(0, 0)] * (MOST - len(integers)), strict=True)
        buffers = [(address, size) for address, size in integers if size]
        process.stdin.write(
            struct.pack(f"{2 * MOST + 1}qd", KERNELS.index(name), *values, *lengths, real)
        )
        process.stdin.writelines(ctypes.string_at(*buffer) for buffer in buffers)
        process.stdin.flush()
        for address, size in buffers:
            data = process.stdout.read(size)
            assert len(data) == size, f"{name} crashed"
            ctypes.memmove(address, data, size)
        return True

    kernels = cpu.CpuKernels("portable")
    kernels._c = types.SimpleNamespace(**{name: functools.partial(call, name) for name in KERNELS})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([*emulator, folder / "replay"], **pipes) as process,
        mock.patch.object(torch.Tensor, "data_ptr", noting_size),
    ):
        yield kernels
    assert process.returncode == 0
