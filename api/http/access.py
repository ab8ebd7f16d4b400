"""Who may use the server: API keys, and which web pages a browser may let call it."""

import fnmatch
import ipaddress
import re
import socket
from urllib.parse import urlsplit

from quart import Response, request

from api.http.context import current
from api.http.transfer import current_transfer
from api.keys.guests import is_guest
from api.pipeline.call import Call
from runtime.errors import Fault, RequestError
from runtime.settings.keys import Key
from runtime.settings.schema import HttpSettings

# The blueprints whose routes store things that their owner can list.
_LISTED_STORAGE = ("files", "batches", "conversations")
# These need no key, and say nothing about the server but that it runs.
_OPEN_PATHS = {"/health", "/v1/health", "/"}
_OPEN_FOLDER = "/ui/"
# These need no key either, unless a foreign page may be asking.
_MODEL_LISTS = {"/models", "/v1/models"}
# llama-server's word, among the origins, for "the server's own page and no other".
_OWN_PAGE_ONLY = "localhost"
# Names that nobody can register, so no foreign page can be served from them.
_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".home.arpa")
_MACHINE_NAME = socket.gethostname().lower()


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost" or host.endswith(".localhost")


def host_allowed(host: str, settings: HttpSettings) -> bool:
    """Whether a request's Host header is one that no foreign site can have pointed at the server.

    A site that does so (DNS rebinding) is the server's own origin to the browser, which lets it read every answer.
    """
    name = _host_name(host)
    if _address(name) or "." not in name or name.endswith(_PRIVATE_SUFFIXES) or "*" in settings.cors_origins:
        return True
    listening = [address.strip() for address in settings.host.split(",")]
    trusted_pages = [origin.partition("://")[2] for origin in settings.cors_origins]
    if name == _MACHINE_NAME or name in map(_host_name, listening + trusted_pages):
        return True
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in settings.allowed_hosts)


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
    return bool(name) and page.netloc == host and (keyed or host_allowed(host, settings))


async def admit() -> Response | None:
    """Runs before every handler. A browser sends some requests without asking first, so refusing the answer to a
    foreign page would be too late.
    """
    call = current()
    settings = call.settings.http
    if request.method == "OPTIONS":
        _check_host(call)
        # A page that is not allowed gets no Access-Control-Allow-Origin, and its browser goes no further.
        # A browser's `*` does not cover Authorization.
        asked = request.headers.get("Access-Control-Request-Headers", "*")
        headers = {
            "Access-Control-Allow-Methods": ", ".join(settings.cors_methods),
            "Access-Control-Allow-Headers": asked if "*" in settings.cors_headers else ", ".join(settings.cors_headers),
            "Access-Control-Max-Age": "600",
        }
        return Response("", headers=headers)
    if authorize(call):
        current_transfer().accept(call.key.owner)
    return None


def authorize(call: Call) -> bool:
    """Give the call the key of the current request, or refuse it. False if an open route is called without one."""
    settings, keyring = call.settings.http, call.keyring
    _check_host(call)
    if cause := _foreign_origin(settings, keyed=bool(keyring)):
        raise RequestError(cause, fault=Fault.FORBIDDEN)
    if not keyring:
        if cause := _foreign_link(settings):
            raise RequestError(cause, fault=Fault.FORBIDDEN)
    elif (key := keyring.find(_offered_keys())) and not key.expired:
        call.key = key
    elif (guest := keyring.guest) and _may_be_guest(guest, settings):
        _refuse_shared_storage()
        call.key = guest
    else:
        _require_open_route(settings, key)
        call.key = Key(admin=False)
        return False
    return True


def add_cors_headers(response: Response) -> None:
    origin, keyed = request.headers.get("Origin"), bool(current().keyring)
    if origin and origin_allowed(origin, _host(), current().settings.http, keyed=keyed):
        quota = [name for name, _ in response.headers if "ratelimit" in name]
        response.headers["Access-Control-Allow-Origin"] = origin
        if current().settings.http.cors_credentials:
            response.headers["Access-Control-Allow-Credentials"] = "true"
        response.headers["Access-Control-Expose-Headers"] = ", ".join(["X-Request-Id", "Retry-After", *quota])
        response.headers.add("Vary", "Origin")


def _check_host(call: Call) -> None:
    if not call.keyring and not host_allowed(_host(), call.settings.http):
        raise RequestError(_foreign_host(), fault=Fault.FORBIDDEN)


def _may_be_guest(guest: Key, settings: HttpSettings) -> bool:
    """A wrong key is a mistake to report. Foreign pages are kept out as on a server without keys."""
    if _offered_keys() or not is_guest(guest, _client_addresses()):
        return False
    return host_allowed(_host(), settings) and not (_foreign_origin(settings, keyed=False) or _foreign_link(settings))


def _refuse_shared_storage() -> None:
    """Guests are one caller to the server, so each could list and read what the others had stored."""
    if request.method == "POST" and request.blueprint in _LISTED_STORAGE:
        message = f"Storing {request.blueprint} needs an API key, since all guests would see them"
        raise RequestError(message, fault=Fault.FORBIDDEN)


def _client_addresses() -> list[str]:
    """The peer's, and those that proxies name. Quart's `remote_addr` would believe a header alone."""
    peer = request.scope.get("client") or ("",)
    headers = request.headers
    lines = headers.getlist("X-Forwarded-For") + headers.getlist("X-Real-IP")
    named = [entry for line in lines for entry in line.split(",")]
    standard = re.findall(r'for="?\[?([^\]";,]*)', ",".join(headers.getlist("Forwarded")), re.IGNORECASE)
    return [peer[0], *named, *standard]


def _require_open_route(settings: HttpSettings, expired: Key | None) -> None:
    """Refuse a request that has no valid key, unless its route needs none."""
    is_open = request.path in _OPEN_PATHS or request.path.startswith(_OPEN_FOLDER)
    if request.method not in ("GET", "HEAD") or not (is_open or request.path in _MODEL_LISTS):
        reason = f": it expired at {expired.expires:%Y-%m-%d %H:%M} UTC" if expired else ""
        raise RequestError(f"Invalid API Key{reason}", fault=Fault.UNAUTHORIZED)
    if is_open:
        return
    if not host_allowed(_host(), settings):
        raise RequestError(f"Invalid API Key. Without one, {_foreign_host()}", fault=Fault.UNAUTHORIZED)
    if cause := _foreign_origin(settings, keyed=False) or _foreign_link(settings):
        raise RequestError(f"Invalid API Key. Without one, {cause}", fault=Fault.UNAUTHORIZED)


def _foreign_host() -> str:
    name = _host_name(_host())[:253]
    return f"the server does not answer to the name {name}; if that name is yours, add it to --allowed-hosts"


def _foreign_origin(settings: HttpSettings, *, keyed: bool) -> str | None:
    """Why the page that the request names in its Origin may not call the server, or None if it may."""
    origin = request.headers.get("Origin")
    if origin and not origin_allowed(origin, _host(), settings, keyed=keyed):
        return "this web page may not use the server; see --cors-origins"
    return None


def _foreign_link(settings: HttpSettings) -> str | None:
    """Why to refuse a request that may be another site's link, picture or script, or None.

    Those are GETs with no Origin. A browser says where they come from in Sec-Fetch-Site, but only to HTTPS and to
    loopback. Elsewhere they look like an address that the user typed. The other site cannot read their answers, so
    there it is enough to refuse those that would change something.
    """
    headers = request.headers
    site, mode = headers.get("Sec-Fetch-Site"), headers.get("Sec-Fetch-Mode")
    # A web page can neither set a key's header nor use the mode `cors` without an Origin. A desktop app can.
    if "Origin" in headers or "*" in settings.cors_origins or _offered_keys() or mode == "cors":
        return None
    if site in ("cross-site", "same-site"):
        opens_page = request.path == "/" and mode == "navigate"
        return None if opens_page else "a link, picture or script of another site may not use the server"
    # A browser that fetches a link ahead of time may report it as typed, and then adds Sec-Purpose.
    if site == "same-origin" or (site == "none" and "Sec-Purpose" not in headers):
        return None
    if _is_browser() and _may_change_models() and not _referred_by_allowed_page(settings):
        return "this request can load a model, and the browser does not say which site it is from; send it with curl"
    return None


def _is_browser() -> bool:
    agent = request.headers.get("User-Agent", "")
    return agent.startswith("Mozilla/") and "PowerShell" not in agent


def _may_change_models() -> bool:
    """Whether the request is one of the GETs that can load, wake or unload a model."""
    if request.path == "/props":
        return "model" in request.args
    if request.path in _MODEL_LISTS:
        return "reload" in request.args
    return request.path in ("/tokenizer_info", "/lora-adapters")


def _referred_by_allowed_page(settings: HttpSettings) -> bool:
    origin = re.match(r"https?://[^/]+", request.headers.get("Referer", ""))
    return origin is not None and origin_allowed(origin[0], _host(), settings, keyed=False)


def _host() -> str:
    return request.headers.get("Host", "")


def _host_name(host: str) -> str:
    return re.sub(r":\d*$", "", host).strip("[]").removesuffix(".").lower()


def _offered_keys() -> list[bytes]:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    offered = [bearer.strip() if scheme.lower() == "bearer" else "", request.headers.get("X-Api-Key", "")]
    return [key.encode("latin-1") for key in offered if key]


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
