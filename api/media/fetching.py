"""Fetch a client's URL without letting the client reach what only the server can."""

import contextlib
import functools
import socket
import ssl
from collections.abc import Callable

import anyio
import anyio.to_thread
import httpx2

from runtime import __version__
from runtime.media.errors import Unusable

_MOST_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_CONNECT_TIMEOUT = 3
_HEADERS = {
    "User-Agent": f"slotwise/{__version__}",
    # Some sites choose a format by this header.
    "Accept": "image/png, image/jpeg, image/webp, image/gif, audio/*, application/pdf, */*;q=0.1",
    # A compressed body could unpack to any size.
    "Accept-Encoding": "identity",
}


async def fetch(url: str, allowed: Callable[[str], bool], spend: Callable[[int], None]) -> bytes:
    """`allowed` judges each address on the way. `spend` is told of bytes as they come, and may raise.

    Errors never quote the URL, which may be signed. The transport, unlike a client, uses no proxy and keeps no cookie.
    """
    try:
        target = httpx2.URL(url.strip())
        for _ in range(_MOST_REDIRECTS + 1):
            addresses = await _addresses(target, allowed)
            async with httpx2.AsyncHTTPTransport(await anyio.to_thread.run_sync(_tls)) as transport:
                response = await _get(transport, target, addresses)
                if response.status_code not in _REDIRECTS or "Location" not in response.headers:
                    return await _body(response, spend)
                target = target.join(response.headers["Location"])
    except (httpx2.InvalidURL, ValueError) as error:
        raise Unusable("is not a valid URL, or redirects to one that is not") from error
    except (httpx2.HTTPError, OSError) as error:
        raise Unusable(f"could not be fetched: {_cause(error)}") from error
    raise Unusable(f"is a URL that redirects more than {_MOST_REDIRECTS} times")


async def _addresses(url: httpx2.URL, allowed: Callable[[str], bool]) -> list[str]:
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 1 << 16:
        raise httpx2.InvalidURL("no host and port for http or https")
    if url.userinfo:
        raise Unusable("is a URL with a user name, and the server logs in nowhere")
    found = []
    with contextlib.suppress(socket.gaierror):
        found = await anyio.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
    addresses = [str(address[0]) for *_, address in found]
    if not addresses or not all(map(allowed, addresses)):
        # One message for both, or a client could find out which internal names exist.
        raise Unusable("is a URL that leads to an unknown host, or to a private address")
    return addresses


async def _get(transport: httpx2.AsyncHTTPTransport, url: httpx2.URL, addresses: list[str]) -> httpx2.Response:
    """Connect to the addresses that were checked: the name, looked up again, could give others."""

    async def get(address: str, patience: float | None) -> httpx2.Response:
        request = httpx2.Request(
            "GET",
            url.copy_with(host=address),
            headers=_HEADERS | {"Host": url.netloc.decode()},
            extensions={"sni_hostname": url.raw_host.decode(), "timeout": {"connect": patience}},
        )
        return await transport.handle_async_request(request)

    for address in addresses[:-1]:
        with contextlib.suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await get(address, _CONNECT_TIMEOUT)
    return await get(addresses[-1], None)


async def _body(response: httpx2.Response, spend: Callable[[int], None]) -> bytes:
    if response.status_code != httpx2.codes.OK:
        raise Unusable(f"could not be fetched: its server answered HTTP {response.status_code}")
    chunks = []
    async for chunk in response.aiter_raw():
        spend(len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)


def _cause(error: Exception) -> str:
    """In our own words: the library's can quote what the other end sent."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "its server's certificate is not trusted"
    return "no connection could be made" if isinstance(error, httpx2.ConnectError) else "its server broke off"


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
