"""Builds the C kernels once for each instruction set, and ships the console with the package."""

import copy
import os
import platform
import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

if sys.platform == "win32":
    sys.exit("Antiphon does not run on Windows itself. Install it inside WSL 2 (`wsl --install`).")

# A universal2 Python builds for two processors at once, and each refuses the other's flags.
ONE_PROCESSOR = ["-arch", platform.machine()] if sys.platform == "darwin" else []
FLAGS = ["-O3", "-g0", "-std=gnu11", "-ffp-contract=off", *ONE_PROCESSOR]

INSTRUCTION_SETS = {"portable": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    avx2 = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx2"] = avx2
    INSTRUCTION_SETS["avxvnni"] = [*avx2, "-mavxvnni"]
    INSTRUCTION_SETS["avx512bw"] = avx512bw = [*avx2, "-mavx512f", "-mavx512bw", "-mavx512vl"]
    INSTRUCTION_SETS["avx512"] = avx512 = [*avx512bw, "-mavx512vnni"]
    if sys.platform == "linux":
        INSTRUCTION_SETS["amx"] = [*avx512, "-mamx-tile", "-mamx-int8"]
elif platform.machine().lower() in ("aarch64", "arm64"):
    INSTRUCTION_SETS["neon"] = ["-march=armv8.2-a+dotprod"]
    if sys.platform == "linux":  # cpu.c asks no other system for it
        INSTRUCTION_SETS["i8mm"] = ["-march=armv8.2-a+dotprod+i8mm"]

SOURCES = Path("antiphon/kernels/csrc")


class BuildApart(build_ext):
    """Gives each instruction set its own folder of objects, so that they can build in parallel."""

    def build_extension(self, ext: Extension) -> None:
        own = copy.copy(self)
        own.build_temp = str(Path(self.build_temp, ext.name))
        build_ext.build_extension(own, ext)


setup(
    packages=[*find_packages(include=["antiphon*"]), "antiphon.web"],
    package_dir={"antiphon.web": "web"},
    include_package_data=False,  # the C sources belong in the sdist alone
    package_data={"antiphon.web": ["**/*"], "antiphon": ["py.typed", "asr/*.flac"]},
    # Plain shared libraries, loaded with ctypes: they need neither Python's headers nor torch's.
    ext_modules=[
        Extension(
            f"antiphon.kernels._{name}",
            sources=sorted(str(path) for path in SOURCES.rglob("*.c")),
            depends=sorted(str(path) for path in SOURCES.rglob("*.h")),
            extra_compile_args=[*FLAGS, *flags],
            extra_link_args=ONE_PROCESSOR,
            libraries=["m"],
            py_limited_api=True,
            # An install falls back on slower kernels and says so. A wheel for others must not.
            optional=not os.environ.get("REQUIRE_ALL_KERNELS"),
        )
        for name, flags in INSTRUCTION_SETS.items()
    ],
    cmdclass={"build_ext": BuildApart},
    options={
        "bdist_wheel": {"py_limited_api": "cp311"},
        "build_ext": {"force": True, "parallel": os.cpu_count()},
    },
)
