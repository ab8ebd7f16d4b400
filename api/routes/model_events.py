"""`/models/sse`: a stream of what happens to the server's models."""

from collections.abc import AsyncIterator, Iterator

import anyio
from quart import Blueprint, Response

from actors.front.downloads import Download
from actors.front.manager import ModelManager
from api import context
from api.dialects.pump import event_stream
from api.dialects.wire import Json, data_frame
from api.keys.keyring import Keyring
from api.routes.models import model_json, progress_json, status_json
from runtime.settings.keys import Key

blueprint = Blueprint("model_events", __name__)


@blueprint.get("/models/sse")
async def events() -> Response:
    watch = _Watch(context.manager(), context.key())
    return event_stream(_frames(watch, context.current().keyring, context.settings().http.sse_ping_interval))


class _Watch:
    """What one client has been told. It starts by hearing of the models that are loaded or loading."""

    def __init__(self, manager: ModelManager, key: Key) -> None:
        self.manager, self.key = manager, key
        self._statuses: dict[str, Json] = {name: {"value": "unloaded"} for name in self._names()}
        self._downloads: dict[Download, Json] = {}

    def news(self) -> Iterator[Json]:
        names = self._names()
        for name in [name for name in self._statuses if name not in names]:
            del self._statuses[name]
            yield {"model": name, "event": "model_remove"}
        if not self._statuses.keys() >= set(names):
            yield {"model": "*", "event": "models_reload"}
        for name in names:
            yield from self._of_model(name)
        running = self.manager.downloads.running.values() if self.key.admin else ()
        for download in dict.fromkeys([*self._downloads, *(download for download in running if download.progress)]):
            yield from self._of_download(download)

    def _names(self) -> list[str]:
        return list(filter(self.key.may_use, self.manager.names()))

    def _of_model(self, name: str) -> Iterator[Json]:
        status = self.manager.status(name)
        before, self._statuses[name] = self._statuses.get(name, {"value": "unloaded"}), status_json(status, self.key)
        if before != (data := dict(self._statuses[name])):
            data["status"] = data.pop("value")
            if status.loaded:
                data["info"] = model_json(self.manager, self.key, name)
            # llama-server has one name for the start of a load, and another for whatever follows.
            yield {
                "model": name,
                "event": "model_status" if status.state == "loading" else "status_change",
                "data": data,
            }

    def _of_download(self, download: Download) -> Iterator[Json]:
        name, progress = download.order.name, progress_json(download)
        if self._downloads.get(download) != progress:
            self._downloads[download] = progress
            yield {"model": name, "event": "download_progress", "data": progress}
        if download.state == "downloading":
            return
        del self._downloads[download]
        if download.state == "finished":
            yield {"model": name, "event": "download_finished"}
        else:
            why = {"stopped": True} if download.state == "stopped" else {"error": download.error}
            yield {"model": name, "event": "download_failed", "data": why}


async def _frames(watch: _Watch, keyring: Keyring, ping_interval: float) -> AsyncIterator[bytes]:
    """Until the server has stopped, or the key may no longer look."""
    ping_at = anyio.current_time()
    while key := keyring.renewed(watch.key):
        watch.key, changed, last = key, watch.manager.next_change(), watch.manager.closed
        # The reply's head leaves with its first bytes, so the first round always sends some.
        if (frames := b"".join(map(data_frame, watch.news()))) or anyio.current_time() >= ping_at:
            yield frames or b":\n\n"
            ping_at = anyio.current_time() + ping_interval
        if last:
            return
        with anyio.CancelScope(deadline=ping_at):
            await changed.wait()
