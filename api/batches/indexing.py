"""Reading a batch's input once, to find its lines and put them in order. It blocks, and holds one line at a time."""

import contextlib
import sqlite3
import time
from collections.abc import Callable

from msgspec.structs import replace

from api.batches import ordering, results
from api.batches.folder import BatchFolder, add_result, add_to_tally, read_tally
from api.batches.jsonl import RawLine, decode_line, read_lines
from api.batches.records import Batch, Tally
from api.batches.requests import LONGEST_ID, LineRequest, read_request
from api.dialects.wire import Json
from runtime import sqlite
from runtime.errors import RequestError
from runtime.settings.schema import Limits

MOST_LINES = 1_000_000
_MODELS_SHOWN = 8
_LONGEST_MODEL_SHOWN = 256


def index(batch: Batch, folder: BatchFolder, limits: Limits, check_cancelled: Callable[[], None]) -> Batch:
    """Return the batch as it is once it has started. Raises RequestError if its input as a whole cannot be used."""
    models: dict[str, None] = {}
    with contextlib.closing(folder.new_lines()) as connection, sqlite.transaction(connection):
        total = 0
        for total, line in enumerate(read_lines(folder.input, limits.max_body_size), 1):
            check_cancelled()
            if total > MOST_LINES:
                raise RequestError(f"A batch takes at most {MOST_LINES} requests; split this one")
            model = _add_line(connection, batch, line, limits)
            if model and len(models) < _MODELS_SHOWN:
                models[model[:_LONGEST_MODEL_SHOWN]] = None
        if not total:
            raise RequestError("The batch has no requests")
        _put_in_order(connection, check_cancelled)
        add_to_tally(connection, Tally(total=total))
        tally = read_tally(connection)
    return replace(batch, started=time.time(), tally=tally, models=tuple(models))


def _add_line(connection: sqlite3.Connection, batch: Batch, line: RawLine, limits: Limits) -> str:
    """Make the line pending, or fail it at once. Return the model that it names."""
    fields: Json = {}
    try:
        fields = decode_line(line.data, limits)
        request = read_request(batch, fields)
        _check_unique(connection, request)
    except RequestError as error:
        if batch.dialect == "anthropic":
            # Its results are told apart by `custom_id` alone, and its client is still waiting for an answer.
            raise RequestError(f"Request {line.number}: {error.message}", param="requests") from None
        custom_id = fields.get("custom_id")
        shown = custom_id[:LONGEST_ID] if isinstance(custom_id, str) else None
        add_result(connection, line.number, results.failure(batch, line.number, shown, error))
        return ""
    named = request.body.get("model")
    named = named if isinstance(named, str) else ""
    model = named if named in batch.offered else ""
    place = line.number, request.custom_id, line.start, len(line.data), model
    connection.execute("INSERT INTO pending VALUES (?, ?, ?, ?, ?, NULL, NULL)", place)
    order = model, ordering.fingerprint(request.body), line.number
    connection.execute("INSERT INTO fingerprints VALUES (?, ?, ?)", order)
    return named


def _check_unique(connection: sqlite3.Connection, request: LineRequest) -> None:
    if earlier := connection.execute("SELECT number FROM pending WHERE custom_id = ?", [request.custom_id]).fetchone():
        raise RequestError(f"`custom_id` must be unique, and number {earlier[0]} has the same", param="custom_id")


def _put_in_order(connection: sqlite3.Connection, check_cancelled: Callable[[], None]) -> None:
    lines = connection.execute(
        "SELECT number, model, fingerprint FROM fingerprints ORDER BY model, fingerprint, number"
    )
    for block, numbers in enumerate(ordering.blocks(lines), 1):
        check_cancelled()
        places = [(block, place, number) for place, number in enumerate(numbers)]
        connection.executemany("UPDATE pending SET block = ?, place = ? WHERE number = ?", places)
    connection.execute("DELETE FROM fingerprints")
