"""Settings for what the server keeps on disk."""

from dataclasses import dataclass

from antiphon.config import flags
from antiphon.config.flags import option


@dataclass(frozen=True, kw_only=True)
class StorageArgs:
    """Stored data."""

    data_dir: str | None = option(
        None, "the folder for all that is stored (default: store nothing)"
    )
    max_data_bytes: int = option(20 * 2**30, "room in that folder", ge=1)
    retention_hours: float = option(72.0, "how long a result is kept there", ge=1e-4)

    def __post_init__(self) -> None:
        flags.check(self)
