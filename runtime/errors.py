"""The errors that slotwise reports to people. Any other exception is a bug."""

from enum import StrEnum


class StartupError(Exception):
    """The server or a model cannot start. The message is one line that names the cause."""


class ModelChanged(StartupError):
    """The model's files are no longer the ones that were loaded."""


class Fault(StrEnum):
    """Why a request failed. Each dialect has its own status and wording for these."""

    INVALID = "invalid"
    CONTEXT = "context"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    TIMEOUT = "timeout"
    RATE_LIMITED = "rate_limited"
    NOT_SUPPORTED = "not_supported"
    UNAVAILABLE = "unavailable"
    CANCELLED = "cancelled"
    INTERNAL = "internal"


class RequestError(Exception):
    """A request is refused. `param` names the field at fault, where there is one."""

    def __init__(self, message: str, *, param: str | None = None, fault: Fault = Fault.INVALID) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.fault = fault


class ContextOverflow(RequestError):
    """The prompt leaves no room for a reply."""

    def __init__(self, n_prompt: int, n_ctx: int) -> None:
        super().__init__(
            f"request ({n_prompt} tokens) exceeds the available context size ({n_ctx} tokens), try increasing it",
            fault=Fault.CONTEXT,
        )
        self.n_prompt = n_prompt
        self.n_ctx = n_ctx

    def __reduce__(self) -> tuple[type, tuple[int, int]]:
        return ContextOverflow, (self.n_prompt, self.n_ctx)


class RateLimited(RequestError):
    """A key has spent its tokens for now. Codex takes the time to wait from the message's last sentence."""

    def __init__(self, key: str, limit: int, period: str, seconds: int) -> None:
        who = f"the key {key} has" if key else "the keys without a name together have"
        super().__init__(
            f"Rate limit reached: {who} {limit} tokens per {period}. Please try again in {seconds}s.",
            fault=Fault.RATE_LIMITED,
        )
        self.seconds = seconds
