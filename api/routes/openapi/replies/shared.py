"""The shapes that the replies of several APIs share."""

from typing import Generic, Literal, NotRequired, TypedDict, TypeVar

_T = TypeVar("_T")


class Page(TypedDict, Generic[_T]):
    object: NotRequired[Literal["list"]]
    data: list[_T]
    first_id: str | None
    last_id: str | None
    has_more: bool
    next_page: NotRequired[str | None]


class Success(TypedDict):
    success: bool
    message: NotRequired[str]


class ErrorDetails(TypedDict):
    code: int | str
    message: str
    type: str
    param: str | None
    n_prompt_tokens: NotRequired[int]
    n_ctx: NotRequired[int]


class Error(TypedDict):
    error: ErrorDetails


class Timings(TypedDict):
    cache_n: int
    prompt_n: int
    prompt_ms: float
    prompt_per_token_ms: float
    prompt_per_second: float
    predicted_n: int
    predicted_ms: float
    predicted_per_token_ms: float
    predicted_per_second: float
    draft_n: NotRequired[int]
    draft_n_accepted: NotRequired[int]


class PromptProgress(TypedDict):
    total: int
    cache: int
    processed: int
    time_ms: int


class Extras(TypedDict, total=False):
    timings: Timings
    prompt_progress: PromptProgress


class Candidate(TypedDict):
    id: int
    token: str
    bytes: list[int]
    logprob: NotRequired[float]
    prob: NotRequired[float]


class TokenProbs(Candidate):
    top_logprobs: NotRequired[list[Candidate]]
    top_probs: NotRequired[list[Candidate]]


class TokenDetails(TypedDict, total=False):
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    accepted_prediction_tokens: int
    rejected_prediction_tokens: int
