"""Chinese text to pinyin, with models that Piper by itself would put in the current folder."""

import contextlib
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from antiphon.errors import StartupError
from antiphon.models.files import hub

DATASET, ARCHIVE = "rhasspy/piper-checkpoints", "zh/zh_CN/_resources/g2pw.tar.gz"
TOKENIZER = "google-bert/bert-base-chinese"


class PinyinModels(NamedTuple):
    g2pw: Path
    tokenizer: Path


def fetch_pinyin(cache: str | None) -> PinyinModels:

    folder = hub.fetch_matching(DATASET, [ARCHIVE], cache, "dataset")
    if not (g2pw := folder / "g2pW").exists():
        try:
            with tempfile.TemporaryDirectory(dir=folder) as unfinished:
                _unpack(folder / ARCHIVE, Path(unfinished, g2pw.name))
                with contextlib.suppress(OSError):  # another replica was quicker
                    Path(unfinished, g2pw.name).rename(g2pw)
        except (OSError, tarfile.TarError) as error:
            raise StartupError(f"cannot unpack {folder / ARCHIVE}: {error}") from None
    return PinyinModels(g2pw, hub.fetch(TOKENIZER, cache=cache, weights=False))


def _unpack(path: Path, folder: Path) -> None:
    """Extracts only plain files, by their last names alone, so that none lands elsewhere."""
    folder.mkdir()
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (source := archive.extractfile(member)):
                with (folder / Path(member.name).name).open("wb") as target:
                    shutil.copyfileobj(source, target)


def phonemizer(models: PinyinModels) -> Any:
    from piper import phonemize_chinese as chinese

    class FromCache(chinese.ChinesePhonemizer):
        def __init__(self) -> None:  # Piper's own takes no tokenizer, and downloads one
            self.g2p = chinese.G2PWOnnxConverter(  # type: ignore[attr-defined]
                model_dir=models.g2pw,
                style="pinyin",
                model_source=str(models.tokenizer),
                enable_non_tradional_chinese=True,
            )
            self.number_engine = chinese.RbnfEngine.for_language("zh")  # type: ignore[attr-defined]

    return FromCache()
