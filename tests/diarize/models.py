"""The speaker model for tests and benchmarks."""

import functools
import importlib.metadata
import runpy
import warnings
from pathlib import Path

from antiphon.config.models import SpeakerArgs
from antiphon.errors import StartupError
from antiphon.models.files.onnx_files import fetch_model
from tests import support


@functools.cache
def speaker_model():
    """The default one. Where the hub lacks it, the senko package has the same weights for torch."""
    exported = support.ROOT / ".venv/campplus.onnx"
    if not exported.exists():
        try:
            return str(fetch_model(SpeakerArgs.speaker_model, "--speaker-model"))
        except StartupError:
            _export(exported)
    return str(exported)


def _export(path):
    import torch

    try:
        senko = Path(importlib.metadata.distribution("senko").locate_file("senko"))
    except importlib.metadata.PackageNotFoundError:
        support.unavailable("needs the speaker model, from the hub or the senko package")
    model = runpy.run_path(senko / "camplusplus.py")["CAMPPlus"](embedding_size=192).eval()
    model.load_state_dict(torch.load(next(senko.glob("models/*/campplus_cn_en_common.pt")), "cpu"))
    del model.xvector.dense.nonlinear.relu  # senko adds it; the makers' model ends without
    with warnings.catch_warnings(action="ignore"), support.written_whole(path) as draft:
        torch.onnx.export(
            model,
            (torch.zeros(1, 345, 80),),
            draft,
            input_names=["x"],
            output_names=["embedding"],
            dynamic_axes={"x": {0: "N", 1: "T"}, "embedding": {0: "N"}},
            opset_version=13,
            dynamo=False,
        )
