"""Settings of uploaded recordings."""

from dataclasses import dataclass

from antiphon import flags
from antiphon.errors import StartupError
from antiphon.flags import option


@dataclass(frozen=True, kw_only=True)
class UploadArgs:
    max_upload_bytes: int = option(2**30, "size of the largest file that is taken", least=1)
    max_upload_seconds: float = option(
        8 * 3600, "length of the longest recording that is taken", least=1
    )
    upload_spool_bytes: int = option(
        4 * 2**30, "room in the temporary folder that all uploads share", least=1
    )
    max_running_uploads: int = option(
        32, "uploads that are transcribed at once; the others wait", least=1
    )

    def __post_init__(self) -> None:
        flags.check(self)
        if self.upload_spool_bytes < self.max_upload_bytes:
            raise StartupError(
                f"upload_spool_bytes ({self.upload_spool_bytes}) must be at least "
                f"max_upload_bytes ({self.max_upload_bytes})"
            )
