"""A line's result, as it will stand in the batch's output."""

from typing import NamedTuple

from api.batches.records import Batch, Tally
from api.dialects.errors import anthropic_error, openai_error, status_of
from api.dialects.wire import Json, encode
from runtime.errors import RequestError

_UNANSWERED = {
    "cancelled": "The batch was cancelled before this request was answered",
    "expired": "The batch expired before this request was answered",
}


class Result(NamedTuple):
    """`data` is a line of JSON, without its line break. `tally` is what it adds to the batch's."""

    data: bytes
    tally: Tally


def request_id(batch: Batch, number: int) -> str:
    """The id under which the line appears in the log, and in /requests."""
    return f"{batch.id}-{number}"


def success(batch: Batch, number: int, custom_id: str, reply: Json) -> Result:
    line: Json
    if batch.dialect == "anthropic":
        message = reply | {"usage": reply["usage"] | {"service_tier": "batch"}}
        line = {"custom_id": custom_id, "result": {"type": "succeeded", "message": message}}
    else:
        line = _openai_line(batch, number, custom_id, response=_response(batch, number, 200, reply))
    return Result(encode(line), _tokens(reply.get("usage") or {}))


def failure(batch: Batch, number: int, custom_id: str | None, error: RequestError) -> Result:
    """OpenAI puts a refusal in `response`, and a line that was never sent in `error`. Readers look in either."""
    line: Json
    if batch.dialect == "anthropic":
        envelope: Json = anthropic_error(error) | {"request_id": request_id(batch, number)}
        envelope["error"]["message"] = f"Request {number}: {envelope['error']['message']}"
        line = {"custom_id": custom_id, "result": {"type": "errored", "error": envelope}}
    else:
        envelope = openai_error(error, batch.endpoint)
        details = envelope["error"]
        code = details["code"] if isinstance(details["code"], str) else details["type"]
        line = _openai_line(
            batch,
            number,
            custom_id,
            response=_response(batch, number, status_of(error), envelope),
            error=line_error(code, details["message"], number, details["param"]),
        )
    return Result(encode(line), Tally(failed=1))


def unanswered(batch: Batch, number: int, custom_id: str) -> bytes:
    """The result of a line that a cancelled or expired batch did not get to."""
    cause = "cancelled" if batch.outcome == "cancelled" else "expired"
    if batch.dialect == "anthropic":
        return encode({"custom_id": custom_id, "result": {"type": "canceled" if cause == "cancelled" else cause}})
    error = line_error(f"batch_{cause}", _UNANSWERED[cause], number)
    return encode(_openai_line(batch, number, custom_id, error=error))


def line_error(code: str, message: str, number: int, param: str | None = None) -> Json:
    return {"code": code, "message": f"Line {number}: {message}", "param": param, "line": number}


def _openai_line(
    batch: Batch, number: int, custom_id: str | None, *, response: Json | None = None, error: Json | None = None
) -> Json:
    id = f"batch_req_{request_id(batch, number).removeprefix('batch_')}"
    return {"id": id, "custom_id": custom_id, "response": response, "error": error}


def _response(batch: Batch, number: int, status: int, body: Json) -> Json:
    return {"status_code": status, "request_id": request_id(batch, number), "body": body}


def _tokens(usage: Json) -> Tally:
    """Chat, Completions and embeddings have one set of names, Responses another, and Messages a third."""
    inputs = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    outputs = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    cached_apart = usage.get("cache_read_input_tokens", 0)
    return Tally(
        succeeded=1,
        input_tokens=usage.get("prompt_tokens", 0) + usage.get("input_tokens", 0) + cached_apart,
        cached_tokens=inputs.get("cached_tokens", 0) + cached_apart,
        output_tokens=usage.get("completion_tokens", 0) + usage.get("output_tokens", 0),
        reasoning_tokens=outputs.get("reasoning_tokens", 0) + outputs.get("thinking_tokens", 0),
    )
