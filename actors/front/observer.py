"""Who hears what the supervisors see. Calls come on the event loop, so they must be quick."""

from typing import Protocol

from runtime.status import ChatInfo, EngineInfo, RequestStatus


class Observer(Protocol):
    def loaded(self, model: str, info: EngineInfo, chat: ChatInfo) -> None: ...

    def tokens(self, model: str, count: int, seconds: float) -> None:
        """One job got `count` more tokens, `seconds` after its last."""

    def finished(self, status: RequestStatus) -> None: ...
