"""A reverse proxy that serves one server under a prefix, and nothing anywhere else."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextlib.contextmanager
def proxying(server, prefix):
    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(prefix):
                self.send_error(404)
                return
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream = http.client.HTTPConnection("127.0.0.1", server.port)
            with contextlib.closing(upstream), contextlib.suppress(ConnectionError):
                upstream.request(self.command, self.path.replace(prefix, "/", 1), body, dict(self.headers))
                response = upstream.getresponse()
                self.send_response_only(response.status)
                for name, value in response.getheaders():
                    if name.lower() not in ("transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.end_headers()
                while data := response.read1():
                    self.wfile.write(data)

        do_GET = do_POST = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{proxy.server_port}{prefix}")
        finally:
            proxy.shutdown()
