"""Short-lived keys for browsers. Each carries its own session, signed, so nothing is stored."""

import base64
import functools
import hashlib
import hmac
import json
import secrets
import zlib
from collections.abc import Iterable
from typing import Any

from antiphon.errors import RequestError

PREFIX = "ek_"
MAX_LENGTH = 7_000  # it travels in a header, and servers and proxies allow those 8 KiB
_MAX_PLAIN_BYTES = 2**17  # however well it compresses
_FINGERPRINT_LENGTH = 16


def mint(
    api_keys: tuple[str, ...],
    session: dict[str, Any],
    expires_at: int,
    tenant: str = "",
    key_name: str = "",
) -> str:
    """Return a new secret for a session. Each is unique, as it also identifies its holder."""
    fields = [expires_at, session, secrets.token_hex(8)]
    fields += [fingerprint(api_keys, key_name), fingerprint(api_keys, tenant)]
    plain = json.dumps(fields, ensure_ascii=False).encode()
    if len(plain) <= _MAX_PLAIN_BYTES:
        claims = _text(zlib.compress(plain, 9))
        secret = f"{PREFIX}{claims}.{_signature(api_keys, claims)}"
        if len(secret) <= MAX_LENGTH:
            return secret
    raise RequestError(
        "The session is too large to fit in a client secret. "
        "Send long instructions and tools in a session.update instead.",
        code="invalid_value",
        param="session",
    )


def redeem(api_keys: tuple[str, ...], secret: str, now: float) -> dict[str, Any]:
    """Return the session that the secret was minted for, or raise a 401."""
    problem = "is not one of this server's"
    if fields := _fields(api_keys, secret):
        expires_at, session, *_ = fields
        if now < expires_at:
            return dict(session)
        problem = "has expired"
    raise RequestError(f"The client secret {problem}.", status=401, code="invalid_api_key")


def fingerprint(api_keys: tuple[str, ...], who: str) -> str:
    """Return a keyed hash of a tenant or a key's name, which only this server can match."""
    return _signature(api_keys, f"tenant {who}")[:_FINGERPRINT_LENGTH]


def minter_fingerprint(api_keys: tuple[str, ...], secret: str) -> str:
    """Return the fingerprint of the tenant who minted a secret that has been redeemed."""
    return str(_fields(api_keys, secret)[-1])


def minter_name(api_keys: tuple[str, ...], secret: str, names: Iterable[str]) -> str | None:
    """Return which of these `names` is that of the key that minted the secret."""
    return _matching(api_keys, _fields(api_keys, secret)[-2:-1], names)


def minter_tenant(api_keys: tuple[str, ...], secret: str, tenants: Iterable[str]) -> str | None:
    """Return which of these `tenants` minted the secret."""
    return _matching(api_keys, _fields(api_keys, secret)[-1:], tenants)


def _matching(
    api_keys: tuple[str, ...], fingerprints: list[str], names: Iterable[str]
) -> str | None:
    return next((name for name in names if fingerprint(api_keys, name) in fingerprints), None)


def _fields(api_keys: tuple[str, ...], secret: str) -> list[Any]:
    """Return the secret's fields, or none unless this server signed it."""
    claims, _, signature = secret.removeprefix(PREFIX).partition(".")
    if not hmac.compare_digest(signature.encode(), _signature(api_keys, claims).encode()):
        return []
    return list(json.loads(zlib.decompress(base64.urlsafe_b64decode(claims + "=="))))


def _signature(api_keys: tuple[str, ...], claims: str) -> str:
    return _text(hmac.digest(_signing_key(api_keys), claims.encode(), "sha256"))


@functools.cache
def _signing_key(api_keys: tuple[str, ...]) -> bytes:
    """Derive the key slowly, so that a secret is little help in guessing the API keys."""
    material = json.dumps(sorted(api_keys)).encode()
    return hashlib.scrypt(material, salt=b"antiphon client secrets", n=2**14, r=8, p=1)


def _text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
