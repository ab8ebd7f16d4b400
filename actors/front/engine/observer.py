"""Who hears what the supervisors see. Calls come on the event loop, so they must be quick."""

import operator
from typing import Annotated, NamedTuple, Protocol

from runtime.status import Caller, ChatInfo, EngineInfo, RequestStatus, Series


class Counts(NamedTuple):
    """`prompt_tokens` includes `cached_tokens`, and leaves out what a request did not get to."""

    requests: Annotated[int, Series("slotwise_key_requests_total", "Requests that ended")] = 0
    prompt_tokens: Annotated[int, Series("slotwise_key_prompt_tokens_total", "Prompt tokens, reused or not")] = 0
    cached_tokens: Annotated[int, Series("slotwise_key_cached_tokens_total", "Prompt tokens reused")] = 0
    generated_tokens: Annotated[int, Series("slotwise_key_generated_tokens_total", "Tokens generated")] = 0

    def plus(self, other: "Counts") -> "Counts":
        return Counts(*map(operator.add, self, other))


class Observer(Protocol):
    def loaded(self, model: str, info: EngineInfo, chat: ChatInfo) -> None: ...

    def tokens(self, model: str, count: int, seconds: float) -> None:
        """One job got `count` more tokens, `seconds` after its last."""

    def charge(self, caller: Caller, tokens: int) -> None:
        """A job's cost in computed tokens has changed. Its prompt counts whole until it is known how much is cached."""

    def used(self, model: str, caller: Caller, counts: Counts) -> None:
        """A job has ended. Its request is counted with the last of its jobs."""

    def finished(self, status: RequestStatus) -> None: ...
