"""A stand-in for the Hugging Face hub, on loopback."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.token = None
        self.down = False
        self.requests = 0
        self.downloads = []


class _Handler(BaseHTTPRequestHandler):
    """Serves the hub's `files` as the repository acme/tiny."""

    def do_GET(self):
        hub = self.server
        hub.requests += 1
        commit = hashlib.sha1(repr(hub.files).encode()).hexdigest()
        name = self.path.removeprefix(f"/acme/tiny/resolve/{commit}/")
        if hub.down:
            self.reply(503)
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, headers={"X-Error-Code": "GatedRepo"})
        elif self.path == "/api/models/acme/tiny":
            listing = {"id": "acme/tiny", "sha": commit, "siblings": [{"rfilename": file} for file in hub.files]}
            self.reply(200, json.dumps(listing).encode())
        elif name in hub.files:
            if self.command == "GET":
                hub.downloads.append(name)
            etag = hashlib.sha1(hub.files[name]).hexdigest()
            self.reply(200, hub.files[name], {"X-Repo-Commit": commit, "ETag": f'"{etag}"'})
        else:
            self.reply(404, headers={"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
