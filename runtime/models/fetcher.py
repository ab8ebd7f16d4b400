"""The child process that downloads a model for an admin, and reports each step."""

import time
from collections.abc import Callable
from typing import Any

from huggingface_hub.utils.tqdm import tqdm

from runtime.errors import StartupError
from runtime.models.child import Report, run_child
from runtime.models.downloaded import Downloaded, DownloadRecords
from runtime.models.hub import LISTING_TIMEOUT, client, explained
from runtime.models.hub_cache import CachedRepo
from runtime.models.hub_transfer import download_file
from runtime.models.orders import Fetch, FetchEnded, FetchProgress, FetchReport
from runtime.models.selection import choose_gguf, choose_projector, models_among, parts

_REPORT_SECONDS = 0.25


def fetch(order: Fetch, report: Callable[[FetchReport], None]) -> None:
    """The first report says that the download is recorded and has begun."""
    hub, cached = client(order.token), CachedRepo(order.repo)
    with explained(order.repo):
        info = hub.model_info(order.repo, timeout=LISTING_TIMEOUT)
    listing = [file.rfilename for file in info.siblings or []]
    records = DownloadRecords(order.data_dir, order.server_dir)
    record = _plan(order, records, cached, info.sha or "", listing)
    records.write(record)
    report(FetchProgress(record.files[0], 0, 0))
    cached.remove_abandoned_downloads()
    for file in record.files:
        with explained(order.repo):
            size = download_file(hub, order.repo, info.sha, file, _reporting(file, report)).stat().st_size
        report(FetchProgress(file, size, size))
    cached.record_pull(info.sha or "", listing)


def _plan(order: Fetch, records: DownloadRecords, cached: CachedRepo, commit: str, listing: list[str]) -> Downloaded:
    model = choose_gguf(listing, order.quant)
    if not model or not set(listing).issuperset(parts(model)):
        held = ", ".join(models_among(listing)) or "no GGUF"
        raise StartupError(f"{order.name} resolves no file to download; the repository has {held}")
    projector = order.projector and choose_projector(listing, model)
    files, snapshot = (*parts(model), *([projector] if projector else [])), cached.snapshot_folder(commit)
    own = records.all()
    if (earlier := own.get(order.name)) and earlier.snapshot != str(snapshot):
        raise StartupError(f"{order.repo} has changed since {order.name} was downloaded; delete that first")
    # Whichever download is the last to list a file that a server fetched may delete it.
    recorded = [*own.values(), *records.of_other_servers()]
    ours = {file for record in recorded if record.snapshot == str(snapshot) for file in record.fetched}
    files = tuple(dict.fromkeys((*files, *(earlier.files if earlier else ()))))
    fetched = tuple(file for file in files if file in ours or not (snapshot / file).exists())
    return Downloaded(name=order.name, repo=order.repo, snapshot=str(snapshot), files=files, fetched=fetched)


def _reporting(file: str, report: Callable[[FetchReport], None]) -> Any:
    class Reporting(tqdm):
        """Its `n` stays at the bytes that an earlier download has left."""

        _done, _reported = 0, 0.0

        def update(self, n: float | None = 1) -> None:
            self._done += int(n or 0)
            if time.monotonic() > self._reported + _REPORT_SECONDS:
                self._reported = time.monotonic()
                report(FetchProgress(file, self.n + self._done, int(self.total or 0)))

    return Reporting


def _work(order: Fetch, report: Report) -> None:
    try:
        fetch(order, report)
        report(FetchEnded())
    except StartupError as error:
        report(FetchEnded(" ".join(str(error).split())))
    except OSError as error:
        report(FetchEnded(f"cannot store the model: {error}"))


if __name__ == "__main__":
    run_child(_work)
