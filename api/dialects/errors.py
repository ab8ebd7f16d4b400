"""Errors in each dialect's envelope. Clients match on these types, codes and phrases to decide what to do next."""

from typing import Any, NamedTuple

from runtime.errors import ContextOverflow, Fault, RequestError


class _Names(NamedTuple):
    status: int
    llama_type: str
    anthropic_type: str
    responses_code: str


# Codex retries a failed response unless it knows the code, and `invalid_prompt` is the one for a bad request.
_NAMES = {
    Fault.INVALID: _Names(400, "invalid_request_error", "invalid_request_error", "invalid_prompt"),
    Fault.CONTEXT: _Names(400, "exceed_context_size_error", "invalid_request_error", "context_length_exceeded"),
    Fault.UNAUTHORIZED: _Names(401, "authentication_error", "authentication_error", "invalid_prompt"),
    Fault.FORBIDDEN: _Names(403, "permission_error", "permission_error", "invalid_prompt"),
    Fault.NOT_FOUND: _Names(404, "not_found_error", "not_found_error", "invalid_prompt"),
    Fault.TIMEOUT: _Names(408, "timeout_error", "timeout_error", "server_error"),
    Fault.RATE_LIMITED: _Names(429, "rate_limit_error", "rate_limit_error", "rate_limit_exceeded"),
    Fault.CANCELLED: _Names(499, "cancelled_error", "invalid_request_error", "invalid_prompt"),
    Fault.INTERNAL: _Names(500, "server_error", "api_error", "server_error"),
    Fault.NOT_SUPPORTED: _Names(501, "not_supported_error", "invalid_request_error", "invalid_prompt"),
    Fault.UNAVAILABLE: _Names(503, "unavailable_error", "overloaded_error", "server_error"),
}
_PROMPT_FIELDS = {
    "/chat/completions": "messages",
    "/completions": "prompt",
    "/responses": "input",
    "/responses/compact": "input",
}


def native_error(error: RequestError) -> dict[str, Any]:
    names = _NAMES[error.fault]
    fields = {"code": names.status, "message": error.message, "type": names.llama_type, "param": error.param}
    if isinstance(error, ContextOverflow):
        fields |= {"n_prompt_tokens": error.n_prompt, "n_ctx": error.n_ctx}
    return {"error": fields}


def openai_error(error: RequestError, path: str = "") -> dict[str, Any]:
    """With the route's `path`, a prompt that is too long is blamed on the field that holds it."""
    envelope = native_error(error)
    if isinstance(error, ContextOverflow):
        message = (
            f"This model's maximum context length is {error.n_ctx} tokens. "
            f"Your request ({error.n_prompt} tokens) exceeds the available context size ({error.n_ctx} tokens)."
        )
        envelope["error"] |= {"message": message, "param": _PROMPT_FIELDS.get(path.removeprefix("/v1"))}
    if error.fault in (Fault.CONTEXT, Fault.RATE_LIMITED):
        envelope["error"]["code"] = _NAMES[error.fault].responses_code
    return envelope


def anthropic_error(error: RequestError) -> dict[str, Any]:
    message = error.message
    if isinstance(error, ContextOverflow):
        message = f"prompt is too long: {error.n_prompt} tokens > {error.n_ctx} maximum"
    details = {"type": _NAMES[error.fault].anthropic_type, "message": message}
    return {"type": "error", "error": details, "request_id": None}


def ollama_error(error: RequestError) -> dict[str, Any]:
    if isinstance(error, ContextOverflow):
        sizes = f"{error.n_prompt} tokens > {error.n_ctx}; the server's --ctx-size sets that, not `num_ctx`"
        return {"error": f"the input length exceeds the context length: {sizes}"}
    return {"error": error.message}


def responses_failure(error: RequestError) -> dict[str, Any]:
    """The `error` of a response that failed after its stream began."""
    return {"code": _NAMES[error.fault].responses_code, "message": openai_error(error)["error"]["message"]}


def status_of(error: RequestError) -> int:
    return _NAMES[error.fault].status
