"""A stand-in for the Hugging Face hub, on loopback."""

import contextlib
import functools
import hashlib
import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SPLIT = ["big/tiny-F16-00001-of-00002.gguf", "big/tiny-F16-00002-of-00002.gguf"]


class Hub(ThreadingHTTPServer):
    def __init__(self, repo="acme/tiny"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repo = repo
        self.files = {}
        self.token = None
        self.down = False
        self.requests = 0
        self.downloads = []
        self.lost = set()
        self.authorizations = set()
        # A download of one of these stalls halfway, until its event is set.
        self.held = {}
        self.starts = []  # the byte at which each download began
        self.ranges = True
        self.tags_ranges = True  # whether the reply to a range has an ETag
        # Where hf_xet finds files, and the hash of each by its name.
        self.xet_url = None
        self.xet_hashes = {}

    @property
    def commit(self):
        return _commit(tuple(self.files.items()))

    def download_as_llama_server(self, cache, *names):
        """Leave in `cache` what llama-server does: the ref first, then a blob and a link for each file."""
        repo = cache / f"models--{self.repo.replace('/', '--')}"
        blobs = {f"blobs/{_etag(self.files[name])}": self.files[name] for name in names}
        for path, content in {"refs/main": self.commit.encode(), **blobs}.items():
            (repo / path).parent.mkdir(parents=True, exist_ok=True)
            (repo / path).write_bytes(content)
        for name in names:
            link = repo / "snapshots" / self.commit / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(repo / "blobs" / _etag(self.files[name]), link.parent))


@functools.lru_cache(4)
def _commit(files):
    return hashlib.sha1(repr(dict(files)).encode()).hexdigest()


@functools.lru_cache(16)
def _etag(content):
    return hashlib.sha256(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    """Serves the hub's `files` as its one repository."""

    def do_GET(self):
        hub = self.server
        hub.requests += 1
        hub.authorizations.add(self.headers["Authorization"])
        commit = hub.commit
        name = self.path.removeprefix(f"/{hub.repo}/resolve/{commit}/")
        if hub.down:
            self.reply(503)
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, headers={"X-Error-Code": "GatedRepo"})
        elif self.path in (f"/api/models/{hub.repo}", f"/api/models/{hub.repo}/revision/main"):
            listing = {"id": hub.repo, "sha": commit, "siblings": [{"rfilename": file} for file in hub.files]}
            self.reply(200, json.dumps(listing).encode())
        elif self.path.startswith(f"/api/models/{hub.repo}/tree/{commit}"):
            tree = [{"type": "file", "path": f, "size": len(b), "oid": _etag(b)} for f, b in hub.files.items()]
            self.reply(200, json.dumps(tree).encode())
        elif self.path == "/xet-token":
            token = {"accessToken": "short-lived", "exp": 2**33, "casUrl": hub.xet_url}
            self.reply(200, json.dumps(token).encode())
        elif name in hub.files and name not in hub.lost:
            self.send_file(name, commit)
        else:
            self.reply(404, headers={"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def send_file(self, name, commit):
        hub, content = self.server, self.server.files[name]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_etag(content)}"'}
        if name in hub.xet_hashes:
            headers |= {"X-Xet-Hash": hub.xet_hashes[name], "X-Xet-Refresh-Route": f"{hub.url}/xet-token"}
        start = int(self.headers.get("Range", "0").strip("bytes=-")) if hub.ranges else 0
        if start and not hub.tags_ranges:
            del headers["ETag"]
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        if self.command == "GET":
            hub.downloads.append(name)
            hub.starts.append(start)
        self.reply(206 if start else 200, content[start:], headers)

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2])
            if held := self.server.held.get(self.path.rpartition("/")[2]):
                held.wait()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass
