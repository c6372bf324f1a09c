"""Requests to URLs that callers give, which reach only the hosts that the operator lists."""

import asyncio
import contextlib
import functools
import re
import socket
from collections.abc import AsyncIterator, Mapping

import httpx2

from antiphon.config.storage import AllowedHosts, HostRule
from antiphon.config.version import __version__
from antiphon.errors import AntiphonError, RequestError

_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w.:-]+")  # so no zone, by which an IPv6 address could end as a name does
_MAX_REDIRECTS = 5
_STALL_SECONDS = 60
_HEADERS = {"user-agent": f"antiphon/{__version__}", "accept-encoding": "identity"}
_tls_context = functools.cache(httpx2.create_ssl_context)


class Unreachable(AntiphonError):
    """A host gave no answer, though it may another time."""


def check_url(hosts: AllowedHosts, text: str, param: str) -> tuple[httpx2.URL, list[HostRule]]:
    """Refuse a URL whose host is not listed. This looks nothing up."""
    try:
        url = httpx2.URL(text)
        host, port = url.raw_host.decode(), url.port or _PORTS[url.scheme]
        if not (_HOST.fullmatch(host) and url.scheme in _PORTS and 0 < port < 2**16):
            raise ValueError
    except (httpx2.InvalidURL, KeyError, ValueError):
        raise RequestError(f"{param}: It is no http or https URL.", param=param) from None
    if not (rules := hosts.rules_for(host, port)):
        message = f"{param}: The server's {hosts.flag} does not list {host[:200]}, port {port}."
        raise RequestError(message, code="host_not_allowed", param=param)
    return url, rules


@contextlib.asynccontextmanager
async def open_url(
    hosts: AllowedHosts, text: str, param: str, post: object = None, secret: Mapping[str, str] = {}
) -> AsyncIterator[httpx2.Response]:
    """Yield the unread reply to a GET, or to a `post` of JSON. A `secret` stays at one origin."""
    verify = await asyncio.to_thread(_tls_context)
    try:
        for _ in range(_MAX_REDIRECTS + 1):
            url, rules = check_url(hosts, text, param)
            addresses = await _addresses(url, rules, f"{param}: {hosts.flag}")
            # Each hop has its own client, as one would share cookies and connections by address.
            client = httpx2.AsyncClient(verify=verify, trust_env=False, timeout=_STALL_SECONDS)
            async with client, contextlib.AsyncExitStack() as stack:
                response = await _send(client, url, addresses, post, secret)
                stack.push_async_callback(response.aclose)
                keeps_method = not post or response.status_code in (307, 308)
                if not (response.has_redirect_location and keeps_method):
                    yield response
                    return
            target = url.join(response.headers["location"])
            if (target.scheme, target.netloc) != (url.scheme, url.netloc):
                secret = {}
            text = str(target)
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        cause = error if isinstance(error, httpx2.ConnectError | socket.gaierror) else "no answer"
        raise Unreachable(f"{param}: The request failed ({cause}).") from None
    raise RequestError(f"{param}: It redirects more than {_MAX_REDIRECTS} times.", param=param)


async def _addresses(url: httpx2.URL, rules: list[HostRule], about: str) -> list[str]:
    host = url.raw_host.decode()
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = dict.fromkeys(str(each[4][0]) for each in found)
    if allowed := [each for each in addresses if any(rule.allows(each) for rule in rules)]:
        return allowed
    raise RequestError(
        f"{about} does not allow the address of {host[:200]}. "
        "A host on a private network is listed as HOST=NETWORK.",
        code="host_not_allowed",
    )


async def _send(
    client: httpx2.AsyncClient,
    url: httpx2.URL,
    addresses: list[str],
    post: object,
    secret: Mapping[str, str],
) -> httpx2.Response:
    """Connect to the very addresses that were checked, since another look-up could give others."""
    request = client.build_request(
        "POST" if post else "GET",
        url.copy_with(host=addresses[0]),
        json=post,
        headers={**_HEADERS, **secret, "host": url.netloc.decode()},
        extensions={"sni_hostname": url.raw_host.decode()},
    )
    try:
        return await client.send(request, stream=True)
    except (httpx2.ConnectError, httpx2.ConnectTimeout):
        if not addresses[1:]:
            raise
        return await _send(client, url, addresses[1:], post, secret)
