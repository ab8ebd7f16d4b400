"""One log, on stderr and in --log-file, for all processes and the libraries in them."""

import contextlib
import logging
import os
import re
import stat
import sys
from collections import UserString
from collections.abc import Iterator
from typing import BinaryIO, TextIO, cast

import structlog
from structlog.typing import EventDict, Processor

from runtime.settings.schema import LogSettings

# What a terminal would act on: control characters, line breaks, and the marks that reverse text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_QUOTATION = re.compile(r"""(?<!\w)(['"])(?:(?!\1)[^\\]|\\.)*+\1?""", re.DOTALL)
# The console's renderer gives these fields places of their own, and quotes a text with any of these characters.
_SPECIAL_FIELDS = frozenset({"exception", "stack", "logger", "logger_name"})
_NEEDS_QUOTES = frozenset(" \t=\r\n\"'")


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        report = structlog.get_logger().error if record.levelno >= logging.ERROR else structlog.get_logger().warning
        report(record.getMessage().rstrip(), logger=record.name, exc_info=record.exc_info)


class _Output:
    """A log on a full disk loses lines. An error from it would fail whatever was being logged."""

    def __init__(self, settings: LogSettings) -> None:
        self._settings = settings

    def write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.write(line)
            sys.stderr.flush()
        with contextlib.suppress(OSError):
            self._append(line)

    def flush(self) -> None:
        pass

    def _append(self, line: str) -> None:
        # It is opened for each line, so that it can be rotated by renaming, which no child process would hear of.
        if self._settings.log_file:
            with open_log_file(self._settings.log_file, self._settings.log_level) as file:
                file.write(line.encode(errors="backslashreplace"))


@contextlib.contextmanager
def open_log_file(path: str, level: str) -> Iterator[BinaryIO]:
    """Open the log to append to it, and make it its owner's alone, even if someone else created it with a wider mode.

    Only a file's owner can change its mode. Where that fails, the debug level, which logs prompts, raises OSError.
    """
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        mode = os.fstat(file.fileno()).st_mode
        if stat.S_ISREG(mode) and mode & 0o077:
            try:
                os.fchmod(file.fileno(), 0o600)
            except OSError as error:
                if level == "debug":
                    raise OSError(error.errno, "others could read the prompts, and its mode cannot be set") from None
        yield file


def configure_logs(settings: LogSettings) -> None:
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, structlog.processors.add_log_level, *_rendering(settings)],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        # One write a line, so that the lines of two processes do not mix.
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, _Output(settings))),
        cache_logger_on_first_use=True,
    )
    # Below WARNING, HTTP libraries log headers and signed addresses.
    logging.basicConfig(handlers=[_Forwarder(logging.WARNING)], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


def without_quotations(message: str) -> str:
    """An error's message less what it quotes of the request, which only the debug level may log."""
    return _QUOTATION.sub("…", message)


def _rendering(settings: LogSettings) -> list[Processor]:
    if settings.log_format == "json":
        return [
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(ensure_ascii=False),
            lambda _, __, line: _escaped(str(line)),
        ]
    return [
        structlog.processors.TimeStamper(fmt="%Y-%m-%d %H:%M:%S", utc=False),
        structlog.processors.format_exc_info,
        _escape_fields,
        console_renderer(colors=True) if sys.stderr.isatty() and not settings.log_file else plain_line,
    ]


def console_renderer(*, colors: bool) -> Processor:
    return structlog.dev.ConsoleRenderer(
        colors=colors,
        sort_keys=False,
        pad_event_to=0,
        pad_level=False,
        exception_formatter=structlog.dev.plain_traceback,
    )


def plain_line(logger: object, level: str, fields: EventDict) -> str:
    """Write what the console's renderer would without colours, in far fewer steps. Every request logs a line."""
    if not _SPECIAL_FIELDS.isdisjoint(fields) or not fields["event"]:
        return str(console_renderer(colors=False)(logger, level, fields))
    words = [fields.pop("timestamp"), f"[{fields.pop('level')}]", fields.pop("event")]
    for name, value in fields.items():
        is_word = isinstance(value, str) and _NEEDS_QUOTES.isdisjoint(value)
        words.append(f"{name}={value}" if is_word else f"{name}={value!r}")
    return " ".join(words).rstrip(" ")


def _escape_fields(_: object, __: str, fields: EventDict) -> EventDict:
    """A traceback keeps its lines. A value that is not a `str` is shown by `repr`, which escapes by itself."""
    for name, value in fields.items():
        if name == "exception":
            fields[name] = "\n".join(map(_escaped, value.split("\n")))
        elif isinstance(value, str) and not value.isprintable():
            fields[name] = _escaped(value) if name == "event" else UserString(value)
    return fields


def _escaped(text: str) -> str:
    return text if text.isprintable() else _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
