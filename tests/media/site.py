"""A web site on loopback."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def site(files, address=("127.0.0.1", 0), tls=None):
    """Serves `files` by path. /to?URL redirects, /cut breaks off, /endless never ends, and /silent never answers."""
    with ThreadingHTTPServer(address, _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.files, server.requests, server.closing = files, [], threading.Event()
        server.url = f"http://{address[0]}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.headers["Host"], self.path))
        path, _, query = self.path.partition("?")
        if path == "/to":
            self.reply(302, Location=query)
        elif path == "/cut":
            self.reply(200, **{"Content-Length": "9"})
        elif path == "/silent":
            self.server.closing.wait()
        elif path == "/endless":
            self.reply(200)
            with contextlib.suppress(OSError):
                while not self.server.closing.is_set():
                    self.wfile.write(bytes(4096))
        else:
            self.reply(200 if path in self.server.files else 404)
            self.wfile.write(self.server.files.get(path, b""))

    def reply(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
