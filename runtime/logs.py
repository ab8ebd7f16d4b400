"""One log, on stderr and in --log-file, for all processes and the libraries in them."""

import contextlib
import logging
import re
import sys
from collections import UserString
from typing import TextIO, cast

import structlog
from structlog.typing import EventDict, Processor

from runtime.settings.schema import LogSettings

# What a terminal would act on: control characters, line breaks, and the marks that reverse text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_QUOTATION = re.compile(r"""(?<!\w)(['"])(?:(?!\1)[^\\]|\\.)*+\1?""", re.DOTALL)


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        report = structlog.get_logger().error if record.levelno >= logging.ERROR else structlog.get_logger().warning
        report(record.getMessage().rstrip(), logger=record.name, exc_info=record.exc_info)


class _Output:
    """A log on a full disk loses lines. An error from it would fail whatever was being logged."""

    def __init__(self, path: str | None) -> None:
        # It is opened for each line, so that it can be rotated by renaming, which no child process would hear of.
        self._path = path

    def write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.write(line)
            sys.stderr.flush()
        with contextlib.suppress(OSError):
            self._append(line)

    def flush(self) -> None:
        pass

    def _append(self, line: str) -> None:
        if self._path:
            with open(self._path, "ab") as file:
                file.write(line.encode(errors="backslashreplace"))


def configure_logs(settings: LogSettings) -> None:
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, structlog.processors.add_log_level, *_rendering(settings)],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        # One write a line, so that the lines of two processes do not mix.
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, _Output(settings.log_file))),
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
        structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty() and not settings.log_file,
            sort_keys=False,
            pad_event_to=0,
            pad_level=False,
            exception_formatter=structlog.dev.plain_traceback,
        ),
    ]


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
