"""The child process that carries out one order: a line of JSON in, a line of JSON out, progress on stderr."""

import logging
import os
import sys
import threading
from pathlib import Path

import msgspec
import structlog

from runtime.errors import StartupError
from runtime.models.convert.pipeline import convert
from runtime.models.download import download
from runtime.models.hub import pull, pull_projector
from runtime.models.orders import Convert, Download, Order, Outcome, Pull, PullProjector
from runtime.models.store import ModelStore


def carry_out(order: Order) -> Outcome:
    warnings: list[str] = []
    try:
        match order:
            case Pull():
                path = pull(order, ModelStore(Path(order.cache_dir)), warnings.append)
            case Convert():
                path = convert(Path(order.folder), order.name, order.quant, ModelStore(Path(order.cache_dir)))
            case PullProjector():
                path = pull_projector(order)
            case Download():
                path = download(order)
    except StartupError as error:
        return Outcome(error=" ".join(str(error).split()))
    except OSError as error:
        return Outcome(error=f"cannot store the model: {error}")
    return Outcome(str(path), warnings=warnings)


def exit_with_parent() -> None:
    # Not sys.stdin: a daemon thread that holds its lock aborts the interpreter's shutdown.
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=Order)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    # The parent owns the log and its format.
    logging.disable(logging.WARNING)
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    answer, sys.stdout = sys.stdout.buffer, sys.stderr
    answer.write(msgspec.json.encode(carry_out(order)))
    answer.flush()


if __name__ == "__main__":
    main()
