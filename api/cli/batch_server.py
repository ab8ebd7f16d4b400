"""The server that `slotwise batch -m` runs for itself. It is in the same process, so even a kill leaves none behind."""

import contextlib
import dataclasses
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from msgspec.structs import replace

from api.cli.arguments import load_settings
from api.cli.batch_client import BatchClient
from runtime.children.launch import launch_ahead
from runtime.settings.layers import Layer
from runtime.settings.schema import HttpSettings
from runtime.settings.table import BY_NAME

_NO_LIMIT = 1 << 50
_POLL_SECONDS = 0.05


class PrivateServer:
    """It keeps its batch in `folder`, and listens only on a Unix socket that nobody else can open."""

    def __init__(self, flags: Layer, folder: Path) -> None:
        # A line in the log for each request would bury the progress bar.
        flags.values.setdefault(BY_NAME["log_level"], "warning")
        self._loaded = load_settings(flags)
        self._folder = folder
        self.settings = self._loaded.settings
        self.has_run = folder.exists()

    def run(self, work: Callable[[BatchClient], int]) -> int | None:
        """Return what `work` does, which runs in a thread once the model has loaded, or None after a signal."""
        launch_ahead()
        from api.server import serve

        outcome: Future[int] = Future()
        with tempfile.TemporaryDirectory() as private:
            socket = os.path.join(private, "batch.sock")
            folder = str(self._folder.resolve())
            settings = replace(
                self.settings,
                data_dir=folder,
                server_dir=folder,
                config="",
                keys=(),
                http=HttpSettings(host=socket, usage=False),
                limits=replace(self.settings.limits, max_file_size=_NO_LIMIT, file_quota=_NO_LIMIT),
            )
            client = BatchClient("http://localhost", None, socket=socket)
            stopped = threading.Event()
            thread = threading.Thread(target=_work_then_stop, args=(work, client, stopped, outcome))
            thread.start()
            try:
                serve(settings, lambda: dataclasses.replace(self._loaded, settings=settings))
            finally:
                stopped.set()
                thread.join()
                client.close()
                # As after a model that did not load. The folder has no batch then.
                with contextlib.suppress(OSError):
                    self._folder.rmdir()
        if not outcome.done():
            return None
        status = outcome.result()
        shutil.rmtree(self._folder, ignore_errors=True)
        return status


def _work_then_stop(
    work: Callable[[BatchClient], int], client: BatchClient, stopped: threading.Event, outcome: Future[int]
) -> None:
    while not client.is_ready():
        if stopped.wait(_POLL_SECONDS):
            return
    try:
        outcome.set_result(work(client))
    except BaseException as error:
        # A server that a signal is stopping fails its client too, and a second signal would cut its shutdown short.
        if not client.is_ready():
            return
        outcome.set_exception(error)
    if client.is_ready():
        os.kill(os.getpid(), signal.SIGTERM)
