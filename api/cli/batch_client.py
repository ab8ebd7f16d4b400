"""OpenAI's Batch API, as far as `slotwise batch` uses it."""

import contextlib
import io
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

import httpx2

from api.dialects.wire import Json
from runtime.errors import StartupError

_TIMEOUT_SECONDS = 60
# The longest that a server takes. Nobody who runs the command wants it to give up.
_WINDOW = "30d"
_NEVER_BY_PROXY = dict.fromkeys(("all://127.0.0.1", "all://localhost", "all://[::1]"))
_PASSING_STATUSES = (502, 503, 504)


class Unreachable(StartupError):
    """The server does not answer now, and may later."""


class Gone(StartupError):
    """The server does not have what was asked for."""


class BatchClient:
    """Every failure is a StartupError that names its cause.

    With `socket`, the server is the command's own and listens on that Unix socket. Once gone, it does not come back.
    """

    def __init__(self, url: str, api_key: str | None, *, socket: str | None = None) -> None:
        self._url = url
        self._own_server = bool(socket)
        headers = {b"Authorization": f"Bearer {api_key}".encode()} if api_key else {}
        transport = httpx2.HTTPTransport(uds=socket) if socket else None
        try:
            self._http = httpx2.Client(
                base_url=url, headers=headers, timeout=_TIMEOUT_SECONDS, transport=transport, mounts=_NEVER_BY_PROXY
            )
        except httpx2.InvalidURL as error:
            raise StartupError(f"{url} is not an address: {error}") from None

    def close(self) -> None:
        self._http.close()

    def is_ready(self) -> bool:
        try:
            self._json("GET", "/health")
        except Unreachable:
            return False
        return True

    def sole_model(self) -> str:
        """The name of the server's model, or nothing if requests choose among several."""
        models = self._json("GET", "/v1/models")["data"]
        return str(models[0]["id"]) if models and "status" not in models[0] else ""

    def find(self, metadata: dict[str, str]) -> Json | None:
        """Return the newest batch whose metadata includes this."""
        query = {"limit": "100"}
        while True:
            page = self._json("GET", "/v1/batches", params=query)
            batches: list[Json] = page["data"]
            for batch in batches:
                if metadata.items() <= (batch["metadata"] or {}).items():
                    return batch
            if not page["has_more"]:
                return None
            query["after"] = page["last_id"]

    def create(self, requests: BinaryIO, metadata: dict[str, str]) -> Json:
        """A batch keeps its own input, so the uploaded file is deleted at once."""
        upload = {"file": ("requests.jsonl", requests, "application/jsonl")}
        expiry = {"expires_after[anchor]": "created_at", "expires_after[seconds]": "3600"}
        file = self._json("POST", "/v1/files", files=upload, data={"purpose": "batch", **expiry})
        asked = {"input_file_id": file["id"], "endpoint": "/v1/chat/completions", "completion_window": _WINDOW}
        try:
            return self._json("POST", "/v1/batches", json=asked | {"metadata": metadata})
        finally:
            with contextlib.suppress(StartupError):
                self._json("DELETE", f"/v1/files/{file['id']}")

    def poll(self, batch: Json, seconds: float) -> Json:
        """Return the batch as it is after a pause. While the server is away, `waiting` says so."""
        time.sleep(seconds)
        try:
            return self._json("GET", f"/v1/batches/{batch['id']}")
        except Unreachable as error:
            if self._own_server:
                raise
            return batch | {"waiting": str(error)}

    def cancel(self, batch: Json) -> None:
        self._json("POST", f"/v1/batches/{batch['id']}/cancel")

    def delete(self, batch: Json) -> None:
        self._json("DELETE", f"/v1/batches/{batch['id']}")

    def lines(self, file_id: str) -> Iterator[bytes]:
        """A file that has been deleted has none. httpx's own `iter_lines` would also split at U+2028 in a reply."""
        with contextlib.suppress(Gone), self._request("GET", f"/v1/files/{file_id}/content") as response:
            pending = io.BytesIO()
            for chunk in response.iter_bytes():
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield pending.getvalue() + end
                    pending = io.BytesIO()
                pending.write(rest)

    def _json(self, method: str, path: str, **options: Any) -> Json:
        with self._request(method, path, **options) as response:
            response.read()
            with contextlib.suppress(ValueError):
                if isinstance(answer := response.json(), dict):
                    return answer
        raise StartupError(f"{self._url} is not slotwise: it answers {path} with something else than a JSON object")

    @contextlib.contextmanager
    def _request(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if response.status_code != 200:
                    response.read()
                    raise self._refusal(response)
                yield response
        except httpx2.HTTPError as error:
            raise Unreachable(f"cannot reach {self._url}: {error}") from None

    def _refusal(self, response: httpx2.Response) -> StartupError:
        status = response.status_code
        try:
            cause = response.json()["error"]["message"]
        except (ValueError, LookupError, TypeError):
            cause = response.reason_phrase
        if status == 401:
            cause = "it needs a valid --api-key"
        kind = Unreachable if status in _PASSING_STATUSES else Gone if status == 404 else StartupError
        return kind(f"{self._url} answered {status}: {cause}")
