"""Small models that are one ONNX file, and run beside the engine."""

from pathlib import Path
from typing import Any

from antiphon.errors import StartupError
from antiphon.models.files import hub


def fetch_model(name: str, flag: str, cache: str | None = None) -> Path:
    """Returns the ONNX file that `name` is, that its folder has, or that is OWNER/REPO/FILE."""
    path, (*repository, file) = Path(name).expanduser(), name.split("/", 2)
    advice = f"Give {flag} an ONNX file, or a folder that holds one"
    if path.is_file():
        return path
    if path.is_dir():
        found = [*path.glob("**/model.onnx")] or [*path.glob("**/*.onnx")]
        if len(found) != 1:
            raise StartupError(f"cannot load {name}: it has {len(found)} ONNX files. {advice}")
        return found[0]
    if len(repository) < 2 or repository[0] in ("", ".", "..", "~"):
        raise StartupError(f"cannot load {name}: there is no such file or folder. {advice}")
    try:
        folder = hub.fetch_files(
            "/".join(repository), [file], lambda at: (at / file).exists(), file, cache=cache
        )
    except StartupError as error:
        raise type(error)(f"{error}. {advice}, in the place of {file}") from None
    return folder / file


def single_thread_session(path: Path) -> Any:
    """Returns a session that runs on its caller's thread. Several threads may share it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # a plan for each length, and few fit twice
    options.log_severity_level = 4  # what fails is raised too
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
