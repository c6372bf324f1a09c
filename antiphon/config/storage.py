"""Settings for what the server keeps on disk, and for the transcript jobs that live there."""

import fnmatch
import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from antiphon.config import flags
from antiphon.config.flags import option
from antiphon.errors import StartupError

_RULE = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.*-]+))(?::(\d{1,5}))?(?:=(.+))?")
# These hold an IPv4 address in their last 32 bits: mapped, compatible, and behind NAT64.
_EMBEDDING = [ipaddress.ip_network(each) for each in ("::ffff:0:0/96", "::/96", "64:ff9b::/96")]


@dataclass(frozen=True, kw_only=True)
class StorageArgs:
    """Stored data and transcript jobs."""

    data_dir: str | None = option(
        None, "the folder for all that is stored (default: store nothing)"
    )
    max_data_bytes: int = option(20 * 2**30, "room in that folder", ge=1)
    retention_hours: float = option(72.0, "how long a result is kept there", ge=1e-4)
    max_queued_transcripts: int = option(10_000, "most transcript jobs that have not ended", ge=1)
    max_running_transcripts: int = option(32, "jobs that run at once, which the keys share", ge=1)
    audio_url_hosts: tuple[str, ...] = option(
        (), "where a job may fetch its audio: HOST[:PORT], and =NETWORK if its address is private"
    )
    webhook_hosts: tuple[str, ...] = option((), "the same for where a job may send its webhook")

    def __post_init__(self) -> None:
        flags.check(self)
        for name in ("audio_url_hosts", "webhook_hosts"):
            if self.allowed(name).rules and not self.data_dir:
                raise StartupError(f"{flags.flag_of(name)} needs --data-dir")

    def allowed(self, name: str) -> "AllowedHosts":
        flag = flags.flag_of(name)
        return AllowedHosts(flag, [HostRule.parse(flag, each) for each in getattr(self, name)])


class HostRule(NamedTuple):
    pattern: str  # a name or an address, in which * stands for anything
    port: int | None
    network: ipaddress.IPv4Network | ipaddress.IPv6Network | None

    @classmethod
    def parse(cls, flag: str, text: str) -> "HostRule":
        try:
            if not (found := _RULE.fullmatch(text.lower())):
                raise ValueError
            ipv6, host, port, network = found.groups()
            host = host or str(ipaddress.ip_address(ipv6))
            return cls(host, port and int(port), network and ipaddress.ip_network(network))  # type: ignore[arg-type]
        except ValueError:
            raise StartupError(f"{flag} takes HOST[:PORT][=NETWORK], not {text!r}") from None

    def allows(self, found: str) -> bool:
        """Returns whether the host may have this address."""
        address = inner = ipaddress.ip_address(found)
        if self.network:
            return address in self.network
        if self.pattern == "localhost":
            return address.is_loopback
        if any(address in each for each in _EMBEDDING):
            inner = ipaddress.IPv4Address(int(address) % 2**32)
        inner = getattr(address, "sixtofour", None) or inner
        return str(address) == self.pattern or (inner.is_global and not inner.is_multicast)


class AllowedHosts(NamedTuple):
    flag: str
    rules: Sequence[HostRule]

    def rules_for(self, host: str, port: int) -> list[HostRule]:
        named = (rule for rule in self.rules if fnmatch.fnmatchcase(host, rule.pattern))
        return [rule for rule in named if rule.port in (None, port)]
