"""Reading the settings again while the server runs. SIGHUP and `?reload=1` both come here."""

import signal
import time
from collections.abc import Callable, Mapping

import anyio
import anyio.to_thread
import structlog

from actors.front.models.manager import ModelManager
from actors.front.models.reloading import READ_SECONDS, CheckedReload
from api.http.connections import Connections
from api.keys.keyring import Keyring
from api.keys.quota import Quotas
from api.store.recorder import Recorder
from runtime.errors import Fault, RequestError, StartupError
from runtime.models.offers import Offer
from runtime.settings.changes import Change, after_reload, changes, key_changes, server_changes
from runtime.settings.load import LoadedSettings
from runtime.settings.schema import Settings

# A check that has taken this long is probably downloading, and a later reload does not wait for it.
_PATIENCE_SECONDS = 15.0
_log = structlog.get_logger()


class Reloader:
    """Everything is read and checked first, and then put in force with no wait in between.

    The parts that it is given keep some settings of their own. All else reads `manager.settings`, or a call's copy.
    """

    def __init__(
        self,
        read: Callable[[], LoadedSettings],
        manager: ModelManager,
        keyring: Keyring,
        quotas: Quotas,
        connections: Connections,
        recorder: Recorder,
    ) -> None:
        self._read = read
        self._manager = manager
        self._keyring = keyring
        self._quotas = quotas
        self._connections = connections
        self._recorder = recorder
        self._needs_restart: list[Change] = []
        self._requests: list[tuple[str, anyio.Future[str | None]]] = []
        self._asked = anyio.Event()
        self._checking = anyio.CancelScope()
        self._began = 0.0

    async def reload(self) -> list[str]:
        """Wait until the files, as they are now or later, are in force, and return the settings that need a restart.

        Raises RequestError if nothing changed.
        """
        if problem := await self._ask("?reload=1"):
            raise RequestError(f"nothing was reloaded: {problem}", fault=Fault.INVALID)
        return [change.flag for change in self._needs_restart]

    async def run(self) -> None:
        """Reloads run in this task, so that a client that leaves cannot cut one short."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch_signal)
            while True:
                await self._asked.wait()
                self._asked = anyio.Event()
                await self._answer()

    async def _watch_signal(self) -> None:
        with anyio.open_signal_receiver(signal.SIGHUP) as signals:
            async for _ in signals:
                self._ask("SIGHUP")

    def _ask(self, by: str) -> "anyio.Future[str | None]":
        """Return the future of why nothing was reloaded, or of None."""
        outcome: anyio.Future[str | None] = anyio.Future()
        self._requests.append((by, outcome))
        self._asked.set()
        self._checking.deadline = self._began + _PATIENCE_SECONDS
        return outcome

    async def _answer(self) -> None:
        requests = list(self._requests)
        by = ",".join(dict.fromkeys(by for by, _ in requests))
        problem = None
        try:
            if not await self._reload(by):
                return
        except Exception as error:
            # Even a bug that a file sets off must not end the streams.
            timed_out = isinstance(error, TimeoutError)
            problem = f"the files were not read within {READ_SECONDS:g} s" if timed_out else str(error) or repr(error)
            unexpected = not isinstance(error, StartupError | TimeoutError)
            _log.error("nothing was reloaded", by=by, cause=problem, exc_info=unexpected)
        del self._requests[: len(requests)]
        for _, outcome in requests:
            outcome.return_value = problem

    async def _reload(self, by: str) -> bool:
        """Return False if a later request has taken this one's place."""
        manager, connections = self._manager, self._connections
        self._began = anyio.current_time()
        with anyio.CancelScope() as self._checking:
            with anyio.fail_after(READ_SECONDS):
                loaded = await anyio.to_thread.run_sync(self._read, abandon_on_cancel=True)
                certificate = await anyio.to_thread.run_sync(connections.certificate.renewed, abandon_on_cancel=True)
            if loaded.settings.several != manager.several:
                raise StartupError("a change between one model and several needs a restart")
            checked = await manager.check_reload(after_reload(manager.settings, loaded.settings))
        if self._checking.cancelled_caught:
            return False
        # This comes last and is not given up on: keys whose holders were recorded must also be put in force.
        keys = await anyio.to_thread.run_sync(self._keyring.read, checked.settings, checked.listing.aliases)
        before, offers = manager.settings, manager.catalog.offers
        manager.reload(checked)
        self._keyring.enforce(keys)
        self._quotas.load(self._keyring.all(), time.monotonic())
        connections.set_limits(checked.settings.limits)
        self._recorder.set_limits(checked.settings.limits)
        is_renewed = certificate is not connections.certificate
        connections.certificate = certificate
        self._needs_restart = server_changes(checked.settings, loaded.settings)

        for warning in loaded.warnings:
            _log.warning(warning)
        if is_renewed:
            _log.info("certificate changed")
        has_changed = _log_changes(before, offers, checked) or is_renewed or checked.replaced
        if self._needs_restart:
            _log.warning("these changes need a restart", changes="; ".join(map(str, self._needs_restart)))
        new_engines = {"new_engines": ",".join(checked.replaced)} if checked.replaced else {}
        _log.info("reloaded" if has_changed else "reloaded, with no change", by=by, **new_engines)
        return True


def _log_changes(before: Settings, offers: Mapping[str, Offer], now: CheckedReload) -> int:
    """Return how many lines it took."""
    changed = 0
    if found := server_changes(before, now.settings):
        changed += 1
        _log.info("settings changed", changes="; ".join(map(str, found)))
    if keys := key_changes(before, now.settings):
        changed += 1
        _log.info("keys changed", **{what: ",".join(names) for what, names in keys.items()})
    for name in {**offers, **now.listing.offers}:
        if what := _name_change(offers.get(name), now.listing.offers.get(name)):
            changed += 1
            _log.info("model changed", model=name, changes=what)
    return changed


def _name_change(before: Offer | None, after: Offer | None) -> str:
    if not (before and after):
        return "added" if after else "removed"
    return "; ".join(map(str, changes(before.settings, after.settings)))
