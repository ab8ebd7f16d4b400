"""The two files of `slotwise batch`. Results are matched to requests in a scratch database, so neither is in memory.

A request is known by a key, which is a hash of all that it asks. Its result carries that key in the output, so a later
run can tell which results still hold, however the input has been edited.
"""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from api.batches.jsonl import decode_line, read_lines
from api.batches.results import line_error
from api.dialects.wire import Json, encode
from runtime.errors import RequestError, StartupError
from runtime.settings.schema import Limits

FORMAT = 1
_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
-- A line has a key and a request, or else a problem.
CREATE TABLE lines (number INTEGER PRIMARY KEY, custom_id BLOB, key TEXT, request BLOB, problem TEXT);
CREATE INDEX lines_by_key ON lines (key);
CREATE TABLE repeats (digest TEXT PRIMARY KEY, count INTEGER) WITHOUT ROWID;
CREATE TABLE results (key TEXT PRIMARY KEY, succeeded INTEGER, result BLOB);
"""
_MISSING = "FROM lines LEFT JOIN results USING (key) WHERE request IS NOT NULL AND succeeded IS NOT 1"
_ERRORS_SHOWN = 5
_NOT_ANSWERED = ("batch_cancelled", "batch_expired")


class Defaults(NamedTuple):
    """`answered_by` stands for whatever decides the replies and is not in the lines, such as a server's one model."""

    answered_by: str
    model: str | None = None
    chat: bool = False


@dataclass
class Summary:
    succeeded: int = 0
    failed: int = 0
    unanswered: int = 0
    unused: int = 0
    first_errors: list[str] = field(default_factory=list)


class Workbook:
    """`total` counts the input's requests, and `digest` is a hash of them all."""

    def __init__(self, source: Path, output: Path, folder: Path) -> None:
        self.output = output
        self.unused = output.with_name(f"{output.name}.unused")
        self.folder = folder
        self.total = 0
        self.digest = ""
        self._source = source
        self._scratch = folder / "scratch.sqlite"
        self._scratch.unlink(missing_ok=True)
        self._connection = sqlite3.connect(self._scratch, check_same_thread=False)
        self._connection.executescript(_TABLES)
        self._sql = self._connection.execute

    def close(self) -> None:
        self._connection.close()
        self._scratch.unlink(missing_ok=True)

    def read(self, defaults: Defaults, limits: Limits) -> None:
        """Read the requests, and the results that an earlier run has left in the output."""
        whole = hashlib.sha256()
        try:
            for line in read_lines(self._source, limits.max_body_size):
                self.total += 1
                whole.update(self._add(line.number, line.data, defaults, limits).encode())
        except RequestError as error:
            raise StartupError(f"{self._source}: {error.message}") from None
        if not self.total:
            raise StartupError(f"{self._source} has no requests")
        self.digest = whole.hexdigest()
        for path in filter(Path.exists, (self.unused, self.output)):
            self._read_results(path)

    def missing(self) -> int:
        """Count the requests that have not succeeded yet."""
        return int(self._sql(f"SELECT count(*) {_MISSING}").fetchone()[0])

    @contextlib.contextmanager
    def requests(self) -> Iterator[BinaryIO]:
        """Return those requests as a file for OpenAI's Batch API, with their keys as `custom_id`."""
        path = self.folder / "requests.jsonl"
        try:
            with path.open("w+b") as file:
                for (request,) in self._sql(f"SELECT request {_MISSING} ORDER BY number"):
                    file.write(request + b"\n")
                file.seek(0)
                yield file
        finally:
            path.unlink(missing_ok=True)

    def take(self, lines: Iterable[bytes]) -> None:
        """Take in the lines of a batch's output file or error file."""
        for line in lines:
            result = msgspec.json.decode(line)
            if (result["error"] or {}).get("code") not in _NOT_ANSWERED:
                self._keep(result["custom_id"], result)

    def write(self) -> Summary:
        """Replace the output with every result that there is.

        Replies that fit no line are put aside, since a forgotten flag is enough to make a night's work look outdated.
        """
        summary = Summary()
        partial_output, partial_unused = self.folder / "output.jsonl", self.folder / "unused.jsonl"
        _write_lines(partial_output, self._output_lines(summary))
        _write_lines(partial_unused, self._unused_lines(summary))
        if summary.unused:
            partial_unused.replace(self.unused)
        partial_output.replace(self.output)
        if not summary.unused:
            partial_unused.unlink()
            self.unused.unlink(missing_ok=True)
        return summary

    def _output_lines(self, summary: Summary) -> Iterator[Json]:
        query = "SELECT number, custom_id, key, problem, result FROM lines LEFT JOIN results USING (key)"
        for number, custom_id, key, problem, stored in self._sql(f"{query} ORDER BY number"):
            if not (problem or stored):
                summary.unanswered += 1
                continue
            line = _output_line(number, msgspec.Raw(custom_id), key, problem, stored)
            if line["error"]:
                summary.failed += 1
                if summary.failed <= _ERRORS_SHOWN:
                    summary.first_errors.append(line["error"]["message"])
            else:
                summary.succeeded += 1
            yield line

    def _unused_lines(self, summary: Summary) -> Iterator[Json]:
        in_use = "SELECT 1 FROM lines WHERE lines.key = results.key"
        for key, stored in self._sql(f"SELECT key, result FROM results WHERE succeeded AND NOT EXISTS ({in_use})"):
            summary.unused += 1
            yield _output_line(0, None, key, None, stored)

    def _add(self, number: int, data: bytes, defaults: Defaults, limits: Limits) -> str:
        """Return the line's key. Counting requests, and not lines, makes a default id the same with blank lines."""
        custom_id: object = f"request-{self.total}"
        key = request = problem = None
        try:
            fields = decode_line(data, limits)
            custom_id = fields.pop("custom_id", fields.pop("id", custom_id))
            asked = _request(fields, defaults)
        except RequestError as error:
            problem = error.message
        else:
            key = self._key(msgspec.json.encode([defaults.answered_by, asked], order="sorted"))
            request = encode({"custom_id": key, **asked})
        self._sql("INSERT INTO lines VALUES (?, ?, ?, ?, ?)", [number, encode(custom_id), key, request, problem])
        return key or ""

    def _key(self, asked: bytes) -> str:
        """A request that stands in the file twice is answered twice, since a reply may be random."""
        digest = hashlib.sha256(asked).hexdigest()[:32]
        count = "INSERT INTO repeats VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count"
        return f"{FORMAT}-{digest}-{self._sql(count, [digest]).fetchone()[0]}"

    def _read_results(self, path: Path) -> None:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                try:
                    result = msgspec.json.decode(line.decode("utf-8-sig"), type=_EarlierResult)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    problem = f"line {number} of {path} is not a result of slotwise batch"
                    raise StartupError(f"{problem}; remove the file, or choose another") from None
                if result.key and not result.error:
                    self._keep(result.key, {"response": result.response, "error": None})

    def _keep(self, key: str, result: Json) -> None:
        values = key, not result["error"], encode({"response": result["response"], "error": result["error"]})
        self._sql("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", values)


class _EarlierResult(msgspec.Struct):
    key: str | None
    response: Json | None
    error: Json | None


def _write_lines(path: Path, lines: Iterable[Json]) -> None:
    with path.open("wb") as file:
        file.writelines(encode(line) + b"\n" for line in lines)
        file.flush()
        os.fsync(file.fileno())


def _request(fields: Json, defaults: Defaults) -> Json:
    """Return a line's `url` and `body`, whichever form it has."""
    if "body" in fields:
        body = fields["body"]
        request = {name: fields[name] for name in ("method", "url") if name in fields}
    elif "params" in fields:
        body, request = fields["params"], {"url": "/v1/messages"}
    else:
        body, request = fields, {}
    if not isinstance(body, dict):
        raise RequestError("`body` or `params` must be an object")
    if not request.get("url"):
        request["url"], body = _plain(body, chat=defaults.chat)
    if defaults.model and not body.get("model"):
        body = body | {"model": defaults.model}
    return request | {"body": body}


def _plain(body: Json, *, chat: bool) -> tuple[str, Json]:
    has_prompt = body.get("prompt") is not None
    if has_prompt == (body.get("messages") is not None):
        raise RequestError("A line needs either `prompt` or `messages`, or else `url` and `body`")
    if has_prompt and not chat:
        return "/v1/completions", body
    if has_prompt:
        others = {name: value for name, value in body.items() if name != "prompt"}
        body = others | {"messages": [{"role": "user", "content": body["prompt"]}]}
    return "/v1/chat/completions", body


def _output_line(number: int, custom_id: object, key: str | None, problem: str | None, stored: bytes | None) -> Json:
    """An error names the line of the user's file, and not that of the file that the server was sent."""
    if stored is None:
        result = {"response": None, "error": line_error("invalid_request_error", problem or "", number)}
    else:
        result = msgspec.json.decode(stored)
        if error := result["error"]:
            cause = error["message"].removeprefix(f"Line {error['line']}: ")
            result["error"] = line_error(error["code"], cause, number, error["param"])
    text = None if result["error"] else _text((result["response"] or {}).get("body", {}))
    return {"custom_id": custom_id, "text": text, **result, "key": key}


def _text(reply: Json) -> str | None:
    """The text of a reply's first choice, in any dialect. Embeddings have none."""
    match reply:
        case {"choices": [{"message": {"content": text}}, *_]} | {"choices": [{"text": text}, *_]}:
            return str(text or "")
        case {"content": list(blocks)}:
            return "".join(block["text"] for block in blocks if block["type"] == "text")
        case {"output": list(items)}:
            parts = (part for item in items if item["type"] == "message" for part in item["content"])
            return "".join(part.get("text", "") for part in parts)
    return None
