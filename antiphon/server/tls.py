"""A certificate that is loaded again when it has been renewed."""

import logging
import ssl
from pathlib import Path

from antiphon.errors import StartupError

logger = logging.getLogger(__name__)


class Certificate:
    def __init__(self, certfile: str, keyfile: str | None) -> None:
        self._certfile, self._keyfile = certfile, keyfile
        self._seen = self._stamps()
        try:
            self.context = self._load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        except OSError as error:
            raise StartupError(f"cannot serve TLS: {self._problem(error)}") from None

    def refresh(self) -> None:
        """Load a renewed certificate for new connections. Until its files agree, keep the old."""
        if (stamps := self._stamps()) == self._seen:
            return
        self._seen = stamps
        try:
            # A load that fails half way would leave the context without a usable key.
            self._load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            self._load(self.context)
        except OSError as error:
            logger.warning("The old certificate stays: %s", self._problem(error))
        else:
            logger.info("Loaded the new certificate in %s", self._certfile)

    def _load(self, context: ssl.SSLContext) -> ssl.SSLContext:
        # Given no password, OpenSSL would wait for one at the terminal.
        context.load_cert_chain(self._certfile, self._keyfile, password="")
        return context

    def _stamps(self) -> list[tuple[int, int, int]] | None:
        try:
            stats = [Path(name).stat() for name in (self._certfile, self._keyfile) if name]
        except OSError:
            return None
        return [(stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in stats]

    def _problem(self, error: OSError) -> str:
        files = " and ".join(str(name) for name in (self._certfile, self._keyfile) if name)
        if isinstance(error, ssl.SSLError):
            return f"{files} must hold a PEM certificate and its own key, without a password"
        return f"{files}: {error.strerror}"
