"""One log on stderr, for both processes and the libraries in them."""

import logging
import sys

import structlog
from structlog.typing import Processor

from runtime.settings.schema import LogSettings


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        report = structlog.get_logger().error if record.levelno >= logging.ERROR else structlog.get_logger().warning
        report(record.getMessage().rstrip(), logger=record.name, exc_info=record.exc_info)


def configure_logs(settings: LogSettings) -> None:
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, structlog.processors.add_log_level, *_rendering(settings)],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        # One write a line, so that the lines of two processes do not mix.
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Below WARNING, HTTP libraries log headers and signed addresses.
    logging.basicConfig(handlers=[_Forwarder(logging.WARNING)], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


def _rendering(settings: LogSettings) -> list[Processor]:
    if settings.log_format == "json":
        return [
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(ensure_ascii=False),
        ]
    return [
        structlog.processors.TimeStamper(fmt="%Y-%m-%d %H:%M:%S", utc=False),
        structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(),
            sort_keys=False,
            pad_event_to=0,
            pad_level=False,
            # The default shows local variables, which hold keys and prompts.
            exception_formatter=structlog.dev.plain_traceback,
        ),
    ]
