"""A certificate for this machine's own names, from an authority that signs nothing else.

The authority's key is never written down. So whoever trusts it trusts this one certificate, and a
thief of these files cannot pose as any other site.
"""

import contextlib
import hashlib
import os
import socket
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import psutil
import trustme

from antiphon.errors import StartupError

_VALID = timedelta(days=800)  # Apple's devices refuse more than 825
_RENEWED = timedelta(days=700)
_EVERYWHERE = ("0.0.0.0", "::")


class LocalCertificate(NamedTuple):
    certfile: Path  # with its key
    authority: Path  # for clients to trust


def local_certificate(host: str) -> LocalCertificate:
    """Return this machine's certificate, which is reused for as long as its names stay."""
    names = sorted({"localhost", "127.0.0.1", "::1", *_names_of(host)})
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "antiphon/tls")
    folder = home / hashlib.sha256(" ".join(names).encode()).hexdigest()[:8]
    files = LocalCertificate(folder / "server.pem", folder / "authority.crt")
    now = datetime.now(UTC)
    with contextlib.suppress(OSError):
        if min(file.stat().st_mtime for file in files) > (now - _RENEWED).timestamp():
            return files
    try:
        folder.mkdir(parents=True, exist_ok=True)
        authority = trustme.CA(organization_name="Antiphon", organization_unit_name=folder.name)
        issued = authority.issue_cert(
            *names, not_before=now - timedelta(days=1), not_after=now + _VALID
        )
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as private:  # its owner's alone
            private.write(issued.private_key_and_cert_chain_pem.bytes())
        Path(private.name).replace(files.certfile)
        files.authority.write_bytes(authority.cert_pem.bytes())
    except (OSError, ValueError) as error:
        raise StartupError(f"--tls cannot make a certificate in {folder}: {error}") from None
    return files


def _names_of(host: str) -> list[str]:
    if host not in _EVERYWHERE:
        return [host]
    name = socket.gethostname().partition(".")[0].lower()
    usable = name.isascii() and name.replace("-", "").isalnum()
    addresses = (address for each in psutil.net_if_addrs().values() for address in each)
    own = [address.address for address in addresses if address.family is socket.AF_INET]
    return [*own, name, f"{name}.local"] if usable else own
