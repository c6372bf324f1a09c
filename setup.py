"""Builds the C kernels once for each instruction set, and ships the console with the package."""

import platform
from pathlib import Path

from setuptools import Extension, find_packages, setup

INSTRUCTION_SETS = {"portable": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    avx2 = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx2"] = avx2
    INSTRUCTION_SETS["avx512"] = [*avx2, "-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512vnni"]
elif platform.machine().lower() in ("aarch64", "arm64"):
    INSTRUCTION_SETS["neon"] = ["-march=armv8.2-a+dotprod"]

SOURCES = Path("antiphon/kernels/csrc")

setup(
    packages=[*find_packages(include=["antiphon*"]), "antiphon.web"],
    package_dir={"antiphon.web": "web"},
    package_data={"antiphon.web": ["**/*"], "antiphon": ["py.typed"]},
    # Plain shared libraries, loaded with ctypes: they need neither Python's headers nor torch's.
    ext_modules=[
        Extension(
            f"antiphon.kernels._{name}",
            sources=sorted(str(path) for path in SOURCES.glob("*.c")),
            depends=sorted(str(path) for path in SOURCES.glob("*.h")),
            extra_compile_args=["-O3", "-g0", "-std=gnu11", "-ffp-contract=off", *flags],
            libraries=["m"],
            py_limited_api=True,
            optional=True,  # without a compiler the torch reference serves
        )
        for name, flags in INSTRUCTION_SETS.items()
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"force": True}},
)
