"""Who may use the server: API keys, and which web pages a browser may let call it."""

import ipaddress
import re
from urllib.parse import urlsplit

from quart import Response, request

from api import context
from runtime.errors import Fault, RequestError
from runtime.settings.keys import Key
from runtime.settings.schema import HttpSettings

_OPEN_PATHS = {"/health", "/v1/health", "/models", "/v1/models", "/"}
_OPEN_FOLDER = "/ui/"
# llama-server's word, among the origins, for "the server's own page and no other".
_OWN_PAGE_ONLY = "localhost"
# Names that nobody can register, so no foreign page can be served from them.
_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".home.arpa")


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost" or host.endswith(".localhost")


def origin_allowed(origin: str, host: str, settings: HttpSettings, *, keyed: bool) -> bool:
    """Whether a page from `origin` may call the server, which it addressed as `host`."""
    if "*" in settings.cors_origins or origin in settings.cors_origins:
        return True
    if keyed and not settings.cors_origins:
        return True
    try:
        page = urlsplit(origin)
        name = page.hostname or ""
    except ValueError:
        return False
    # Editors and browser extensions have schemes of their own. Any page can make its origin "null".
    local = page.scheme not in ("", "http", "https") or is_loopback(name)
    if local and _OWN_PAGE_ONLY not in settings.cors_origins:
        return True
    # A foreign site can point its own name at this machine, and would then be the same origin.
    unforgeable = bool(keyed or _address(name)) or "." not in name or name.endswith(_PRIVATE_SUFFIXES)
    return bool(name) and page.netloc == host and unforgeable


async def admit() -> Response | None:
    """Runs before every handler. A browser sends some requests without asking first, so refusing the answer to a
    foreign page would be too late.
    """
    settings, keyring = context.settings().http, context.current().keyring
    if request.method == "OPTIONS":
        # A page that is not allowed gets no Access-Control-Allow-Origin, and its browser goes no further.
        # A browser's `*` does not cover Authorization.
        asked = request.headers.get("Access-Control-Request-Headers", "*")
        headers = {
            "Access-Control-Allow-Methods": ", ".join(settings.cors_methods),
            "Access-Control-Allow-Headers": asked if "*" in settings.cors_headers else ", ".join(settings.cors_headers),
            "Access-Control-Max-Age": "600",
        }
        return Response("", headers=headers)
    origin = request.headers.get("Origin")
    foreign = origin and not origin_allowed(origin, request.headers.get("Host", ""), settings, keyed=bool(keyring))
    if foreign or (_OWN_PAGE_ONLY in settings.cors_origins and _may_be_foreign()):
        raise RequestError("this web page may not use the server; see --cors-origins", fault=Fault.FORBIDDEN)
    if keyring:
        key = keyring.find(_offered_keys())
        if not key and request.path not in _OPEN_PATHS and not request.path.startswith(_OPEN_FOLDER):
            raise RequestError("Invalid API Key", fault=Fault.UNAUTHORIZED)
        context.current().key = key or Key(admin=False)
    return None


def add_cors_headers(response: Response) -> None:
    origin, keyed = request.headers.get("Origin"), bool(context.current().keyring)
    if origin and origin_allowed(origin, request.headers.get("Host", ""), context.settings().http, keyed=keyed):
        quota = [name for name, _ in response.headers if "ratelimit" in name]
        response.headers["Access-Control-Allow-Origin"] = origin
        if context.settings().http.cors_credentials:
            response.headers["Access-Control-Allow-Credentials"] = "true"
        response.headers["Access-Control-Expose-Headers"] = ", ".join(["X-Request-Id", "Retry-After", *quota])
        response.headers.add("Vary", "Origin")


def _may_be_foreign() -> bool:
    """The ways in which a page can call without a foreign Origin: under a name of its own that it has pointed at
    loopback, or by a link, a picture or a script.
    """
    name = re.sub(r":\d*$", "", request.headers.get("Host", "")).strip("[]").lower()
    if request.server and is_loopback(request.server[0]) and not (is_loopback(name) or _address(name)):
        return True
    opens_page = request.path == "/" and request.headers.get("Sec-Fetch-Mode") == "navigate"
    from_elsewhere = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    return from_elsewhere and not opens_page and "Origin" not in request.headers


def _offered_keys() -> list[bytes]:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    offered = [bearer.strip() if scheme.lower() == "bearer" else "", request.headers.get("X-Api-Key", "")]
    return [key.encode("latin-1") for key in offered if key]


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
