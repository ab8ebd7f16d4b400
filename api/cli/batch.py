"""`slotwise batch`: a file of requests in, a file of results out."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock
from msgspec.structs import asdict
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from api.cli.arguments import HELP_FLAGS, CommandArguments, load_settings, read_arguments, server_url
from api.cli.batch_client import BatchClient, Unreachable
from api.cli.batch_files import Defaults, Summary, Workbook
from api.dialects.wire import Json
from runtime.errors import StartupError
from runtime.settings.schema import ModelSettings, Settings
from runtime.settings.table import BY_NAME, MODEL_SECTIONS

USAGE = """\
usage: slotwise batch IN.jsonl -o OUT.jsonl [--url URL] [--api-key KEY]   use a running server
       slotwise batch IN.jsonl -o OUT.jsonl -m MODEL [FLAGS]              load a model, with serve's flags

Each line of IN is one request:

  {"messages": [{"role": "user", "content": "Hello"}]}   a chat, with any other fields of Chat Completions
  {"prompt": "Once upon a time", "max_tokens": 50}       a text to continue, with any fields of Completions
  {"custom_id": "a", "url": "/v1/embeddings", "body": {...}}   a line of OpenAI's Batch API
  {"custom_id": "a", "params": {...}}                    a request of Anthropic's Message Batches

OUT gets a line for each, in the same order. Run the command again to go on where it stopped, or to try
failed and changed lines again. The status is 0 if every line has succeeded.

  -o, --output FILE   where the results go
  --url URL           the server; without it, the one that the flags or --config describe
  -m NAME             with --url, the model for lines that name none
  --chat              send a `prompt` as a user's message, and not as a text to continue
  --cancel            stop the batch that an earlier run left unfinished, and write what it has done"""

_MODEL_SOURCES = ("model", "hf_repo", "model_url")
_POLL_SECONDS = 0.5
_ENDED = ("completed", "failed", "cancelled", "expired")
# Where there is no terminal to draw a bar in, a line is printed each time this share has been done.
_SHARE_PER_LINE = 0.1


def run_batch(arguments: Sequence[str]) -> int:
    if not arguments or HELP_FLAGS & set(arguments):
        print(USAGE)
        return 0
    given = read_arguments(
        "batch", arguments, options=["-o --output", "--url"], switches=["--chat", "--cancel"], words=1
    )
    if not (given.words and "--output" in given.own):
        raise StartupError("batch needs a file of requests and a file for the results: IN.jsonl -o OUT.jsonl")
    source, output = Path(given.words[0]), Path(given.own["--output"])
    loads_model = "--url" not in given.own and any(BY_NAME[name] in given.flags.values for name in _MODEL_SOURCES)
    try:
        if output.exists() and (not output.is_file() or output.samefile(source)):
            raise StartupError(f"the results need a file of their own, which {output} is not")
        with _work_folder(output) as folder, contextlib.closing(Workbook(source, output, folder)) as workbook:
            return _with_own_server(given, workbook) if loads_model else _with_running_server(given, workbook)
    except OSError as error:
        raise StartupError(f"cannot use {error.filename or output}: {error.strerror}") from None


@contextlib.contextmanager
def _work_folder(output: Path) -> Iterator[Path]:
    """It stays only while it holds the unfinished batch of a server that this command ran."""
    folder = output.with_name(f"{output.name}.work")
    folder.mkdir(mode=0o700, exist_ok=True)
    lock = filelock.FileLock(folder / "lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise StartupError(f"another slotwise batch is writing {output}") from None
    try:
        yield folder
    finally:
        (folder / "lock").unlink(missing_ok=True)
        lock.release()
        with contextlib.suppress(OSError):
            folder.rmdir()


def _with_running_server(given: CommandArguments, workbook: Workbook) -> int:
    model = given.flags.values.pop(BY_NAME["model"], None)
    for option in given.flags.values:
        if option.section in MODEL_SECTIONS:
            raise StartupError(f"a running server keeps its own settings; put {option.spelling} into the lines")
    settings = load_settings(given.flags).settings
    url = server_url(given.own.get("--url"), settings.http)
    with contextlib.closing(BatchClient(url, next(iter(settings.http.api_key), None))) as client:
        try:
            defaults = Defaults(model=model, chat="--chat" in given.own, answered_by=client.sole_model())
        except Unreachable as error:
            raise StartupError(f"{error}; start a server, or give -m to load a model") from None
        workbook.read(defaults, settings.limits)
        try:
            return _complete(client, workbook, cancel="--cancel" in given.own)
        except KeyboardInterrupt:
            _say("The server goes on with the batch. Run this again to get its results, or with --cancel to stop it.")
            raise


def _with_own_server(given: CommandArguments, workbook: Workbook) -> int:
    from api.cli.batch_server import PrivateServer

    server = PrivateServer(given.flags, workbook.folder / "server")
    workbook.read(Defaults(chat="--chat" in given.own, answered_by=_identity(server.settings)), server.settings.limits)
    if not (workbook.missing() or server.has_run):
        return _conclude(workbook)
    status = server.run(lambda client: _complete(client, workbook, cancel="--cancel" in given.own))
    if status is None:
        _say("What is done is kept. Run this again to go on, or with --cancel to write just that.")
        raise KeyboardInterrupt
    return status


def _identity(settings: Settings) -> str:
    """The settings that decide what a reply says. Defaults are left out, since a release may add to them."""
    model, usual = settings.model, ModelSettings()
    source = model.source
    decisive: list[object] = [source.model and os.path.realpath(source.model)]
    decisive += [source.model_url, source.hf_repo, source.hf_file]
    for section in ("sampling", "chat", "adapters"):
        values, defaults = (asdict(getattr(each, section)) for each in (model, usual))
        decisive.append(sorted((name, value) for name, value in values.items() if value != defaults[name]))
    return repr(decisive)


def _complete(client: BatchClient, workbook: Workbook, *, cancel: bool) -> int:
    """The server is what remembers an earlier run's batch, which carries a tag that is made from the output's path."""
    tag = hashlib.sha256(os.fsencode(f"{os.uname().nodename}:{workbook.output.resolve()}")).hexdigest()
    up_to_date = False
    if batch := client.find({"slotwise_output": tag}):
        up_to_date = batch["metadata"].get("slotwise_input") == workbook.digest
        if cancel or not up_to_date:
            client.cancel(batch)
        # One that was cancelled or has expired leaves lines to do.
        up_to_date &= not _collect(client, workbook, batch).unanswered
    if workbook.missing() and not (cancel or up_to_date):
        metadata = {"slotwise_output": tag, "slotwise_input": workbook.digest}
        with workbook.requests() as requests:
            batch = client.create(requests, metadata)
        _collect(client, workbook, batch)
    return _conclude(workbook)


def _collect(client: BatchClient, workbook: Workbook, batch: Json) -> Summary:
    """Wait for a batch to end, and write its results. It is deleted only once they are safe."""
    batch = _follow(client, batch, workbook.total)
    for name in ("output_file_id", "error_file_id"):
        if batch[name]:
            workbook.take(client.lines(batch[name]))
    summary = workbook.write()
    client.delete(batch)
    if batch["status"] == "failed":
        raise StartupError(f"the batch failed: {batch['errors']['data'][0]['message']}")
    return summary


def _follow(client: BatchClient, batch: Json, total: int) -> Json:
    console = Console(stderr=True, highlight=False)
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as progress:
        bar = progress.add_task("", total=total)
        printed = None
        while batch["status"] not in _ENDED:
            counts = batch["request_counts"]
            # Lines that are not in this batch were done by an earlier one.
            done = max(total - counts["total"] + counts["completed"] + counts["failed"], 0) if counts["total"] else 0
            text = _progress_text(batch, done, total)
            progress.update(bar, completed=done, description=text)
            stage = done // (total * _SHARE_PER_LINE), batch["waiting"]
            if counts["total"] and stage != printed and not console.is_terminal:
                _say(text)
                printed = stage
            batch = client.poll(batch, _POLL_SECONDS)
    return batch


def _progress_text(batch: Json, done: int, total: int) -> str:
    parts = [f"{done:,} of {total:,}"]
    if failed := batch["request_counts"]["failed"]:
        parts.append(f"{failed:,} failed")
    if batch["waiting"]:
        parts.append(f"waiting: {_printable(batch['waiting'])}")
    elif batch["status"] != "in_progress":
        parts.append(batch["status"])
    elif batch["seconds_left"] is not None:
        minutes, seconds = divmod(round(batch["seconds_left"]), 60)
        parts.append(f"{minutes // 60}:{minutes % 60:02}:{seconds:02} left")
    return ", ".join(parts)


def _conclude(workbook: Workbook) -> int:
    summary = workbook.write()
    for message in summary.first_errors:
        _say(_printable(message))
    if summary.unused:
        _say(f"{summary.unused:,} earlier results fit no line, or are of other settings; see {workbook.unused}")
    counts = [f"{summary.succeeded:,} of {workbook.total:,} succeeded"]
    if summary.failed:
        counts.append(f"{summary.failed:,} failed")
    if summary.unanswered:
        counts.append(f"{summary.unanswered:,} not answered")
    _say(f"{', '.join(counts)}; the results are in {workbook.output}")
    return 0 if summary.succeeded == workbook.total else 1


def _printable(text: str) -> str:
    """An error can quote a line, whose escape codes must not reach the terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
