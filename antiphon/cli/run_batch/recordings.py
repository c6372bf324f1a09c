"""The recording that a line names: a data URL, or a file in the one folder that is allowed."""

import base64
import io
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from antiphon.errors import RequestError


def open_recording(body: dict[str, Any], media: Path | None) -> IO[bytes]:
    if not isinstance(source := body.get("file_url") or body.get("file"), str):
        raise RequestError("The body needs the recording in file_url.", param="file_url")
    try:
        if source.startswith("data:"):
            encoded = "".join(source.partition(";base64,")[2].split())
            return io.BytesIO(base64.b64decode(encoded, validate=True))
        url = urlsplit(source)
        if url.netloc not in ("", "localhost") or url.scheme in ("http", "https"):
            raise ValueError("nothing is downloaded; give a data URL or a local file")
        if media is None:
            raise ValueError("name the folder of local files with --allowed-local-media-path")
        name = url2pathname(url.path) if url.scheme == "file" else source
        path = (media / name).resolve()
        if not path.is_relative_to(media.resolve()):
            raise ValueError("it lies outside --allowed-local-media-path")
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        return path.open("rb")
    except (OSError, ValueError) as error:
        raise RequestError(f"file_url cannot be read: {error}.", param="file_url") from None
