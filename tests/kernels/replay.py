"""The C kernels in another process: built for Arm under an emulator, or with a sanitizer."""

import contextlib
import ctypes
import itertools
import shutil
import struct
import subprocess
from pathlib import Path
from unittest import mock

import torch

from antiphon.kernels import calls, cpu
from tests import support

SANITIZED = ["gcc", "-O1", "-fsanitize=address"]
BUILDS = {
    "emulated neon": (
        ["aarch64-linux-gnu-gcc", "-O3", "-static", "-march=armv8.2-a+dotprod"],
        ["qemu-aarch64"],
    ),
    "emulated i8mm": (
        ["aarch64-linux-gnu-gcc", "-O3", "-static", "-march=armv8.2-a+dotprod+i8mm"],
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
    csrc = Path(cpu.__file__).with_name("csrc")
    sources = [*csrc.rglob("*.c"), Path(__file__).with_suffix(".c")]
    flags = ["-ffp-contract=off", "-pthread", f"-I{csrc}"]
    subprocess.run([*compiler, *flags, *sources, "-lm", "-o", folder / "replay"], check=True)
    sizes, data_ptr = {}, torch.Tensor.data_ptr

    def noting_size(tensor):
        sizes[data_ptr(tensor)] = tensor.nbytes
        return data_ptr(tensor)

    def run(call, _count):
        kernel, *words = struct.unpack(f"{calls.WORDS}q", call)
        typed = itertools.zip_longest(calls.CODES[kernel], words)
        lengths = [sizes[word] if code == "p" and word else 0 for code, word in typed]
        buffers = [(word, size) for word, size in zip(words, lengths, strict=True) if size]
        process.stdin.write(call + struct.pack(f"{len(lengths)}q", *lengths))
        process.stdin.writelines(ctypes.string_at(*buffer) for buffer in buffers)
        process.stdin.flush()
        for address, size in buffers:
            data = process.stdout.read(size)
            assert len(data) == size, f"{list(calls.SIGNATURES)[kernel]} crashed"
            ctypes.memmove(address, data, size)

    kernels = cpu.CpuKernels("portable")
    kernels._run = run
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([*emulator, folder / "replay"], **pipes) as process,
        mock.patch.object(torch.Tensor, "data_ptr", noting_size),
    ):
        yield kernels
    assert process.returncode == 0
