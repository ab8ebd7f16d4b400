"""The sockets that the server listens on."""

import atexit
import errno
import os
import socket
from pathlib import Path

import structlog

from api.http.access import is_loopback
from runtime.errors import StartupError
from runtime.settings.schema import HttpSettings, Settings

BACKLOG = 4096
_FIRST_INHERITED = 3
_log = structlog.get_logger()


def listen(host: str, settings: Settings) -> socket.socket:
    return _on_file(Path(host).expanduser()) if host.endswith(".sock") else _on_port(host, settings)


def inherited_listeners(settings: Settings) -> list[socket.socket]:
    """Return the sockets that systemd has passed to this process, which are none without a socket unit."""
    count, process = os.environ.pop("LISTEN_FDS", ""), os.environ.pop("LISTEN_PID", "")
    os.environ.pop("LISTEN_FDNAMES", None)
    if process != str(os.getpid()):
        return []
    if not count.isdecimal():
        raise StartupError("LISTEN_FDS must be the number of sockets that are passed to the server")
    listeners = [_inherit(_FIRST_INHERITED + number) for number in range(int(count))]
    addresses = [listener.getsockname() for listener in listeners]
    for address in addresses:
        if isinstance(address, tuple):
            _announce(address[0], address, settings)
        else:
            _log.info("listening", url=f"unix://{os.fsdecode(address)}")
    http, usual = settings.http, HttpSettings()
    bound = {address[:2] for address in addresses if isinstance(address, tuple)}
    if bound and (http.host, http.port) not in (*bound, (usual.host, usual.port)):
        _log.warning("the socket unit decides where the server listens, and --host and --port have no effect")
    return listeners


def set_reader_timeout(connection: socket.socket, seconds: float) -> None:
    """This is not left to the listener, since systemd's may have had connections before any server had started."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(seconds * 1000))


def kernel_times_readers(connection: socket.socket) -> bool:
    """Whether the kernel enforces --reader-timeout on it. It also notices a peer that has vanished."""
    return hasattr(socket, "TCP_USER_TIMEOUT") and connection.family != socket.AF_UNIX


def _on_port(host: str, settings: Settings) -> socket.socket:
    http = settings.http
    try:
        family, *_, address = socket.getaddrinfo(host, http.port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family, backlog=BACKLOG, reuse_port=http.reuse_port)
    except OSError as error:
        reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise StartupError(f"cannot listen on {host}:{http.port}: {reason}") from error
    # Connections inherit these.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if kernel_times_readers(listener):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(settings.limits.reader_timeout * 1000))
    _announce(host, listener.getsockname(), settings)
    return listener


def _inherit(descriptor: int) -> socket.socket:
    try:
        listener = socket.socket(fileno=descriptor)
    except OSError as error:
        raise StartupError(f"LISTEN_FDS: file descriptor {descriptor} is not a socket: {error.strerror}") from None
    if listener.type != socket.SOCK_STREAM or not listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
        raise StartupError("LISTEN_FDS: a socket is not listening; the socket unit needs ListenStream and Accept=no")
    listener.set_inheritable(False)
    if listener.family != socket.AF_UNIX:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _announce(host: str, address: tuple[str, int], settings: Settings) -> None:
    http = settings.http
    scheme, shown = "https" if http.ssl_cert_file else "http", f"[{host}]" if ":" in host else host
    _log.info("listening", url=f"{scheme}://{shown}:{address[1]}{http.api_prefix}")
    if not (http.api_key or settings.keys) and not is_loopback(address[0]):
        _log.warning("anyone who can reach this address can use the server: set --api-key", host=host)


def _on_file(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        if path.is_socket() and _is_abandoned(path):
            path.unlink()
        listener.bind(str(path))
        listener.listen(BACKLOG)
    except OSError as error:
        listener.close()
        raise StartupError(f"cannot listen on {path}: {error.strerror or error}") from error
    atexit.register(path.unlink, missing_ok=True)
    _log.info("listening", url=f"unix://{path}")
    return listener


def _is_abandoned(path: Path) -> bool:
    """A server that was killed leaves its socket's file behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == errno.ECONNREFUSED
