"""The encoder process. One thread encodes; the main one reads commands and lays files out, so neither waits."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

import psutil
import structlog
from cachetools import LRUCache

from actors.encoder.loading import load_projector
from actors.pipe import ChildEnd
from runtime.llama.mtmd import ChunkedFile, Projector, ProjectorError
from runtime.llama.native import log_warnings
from runtime.media.decoding import decode
from runtime.request.encoding import (
    Abandon,
    Encode,
    EncoderAnswer,
    EncoderCall,
    EncoderCommand,
    EncoderReady,
    LayOut,
    LimitCores,
)

# A picture of many tiles is scaled once, and kept while its request takes turns with others. Each is tens of MB.
_OPEN_FILES = 8


class EncoderChild:
    def __init__(self, front: ChildEnd, projector: Projector) -> None:
        self._front, self._projector = front, projector
        self._sending = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "encode")
        self._stops: dict[int, threading.Event] = {}
        self._files: LRUCache[bytes, ChunkedFile] = LRUCache(_OPEN_FILES)
        self._cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

    def run(self) -> None:
        """Until the front goes away."""
        for command in cast(Iterator[EncoderCommand], self._front.commands):
            match command:
                case EncoderCall(id, LayOut() as task):
                    self._answer(id, self._lay_out, task)
                case EncoderCall(id, Encode() as task):
                    self._stops[id] = threading.Event()
                    self._thread.submit(self._answer, id, self._encode, task)
                case Abandon(id) if stop := self._stops.get(id):
                    stop.set()
                case LimitCores(cores) if self._cores:
                    self._confine(self._cores[-cores:] if cores else self._cores)

    def _answer(self, id: int, work: Callable[..., EncoderAnswer], task: LayOut | Encode) -> None:
        try:
            answer = work(id, task)
        except ProjectorError as error:
            answer = EncoderAnswer(id, problem=str(error))
        except Exception:
            structlog.get_logger().exception("the encoder failed")
            os._exit(1)
        self._stops.pop(id, None)
        with self._sending:
            self._front.send(answer)

    def _lay_out(self, id: int, task: LayOut) -> EncoderAnswer:
        return EncoderAnswer(id, parts=self._projector.tokenize(task.shape, number=task.number).parts)

    def _encode(self, id: int, task: Encode) -> EncoderAnswer:
        if not (file := self._files.pop(task.file_id, None)):
            # A worker has decoded this file before, within its budget.
            shape, data = decode(task.media, self._front.load.settings.media, self._projector.sample_rate)
            file = self._projector.tokenize(shape, data, number=task.number)
        if task.index + 1 < len(file.chunks):
            self._files[task.file_id] = file
        return EncoderAnswer(id, embeddings=self._projector.encode(file, task.index, self._stops[id]))

    def _confine(self, cores: list[int]) -> None:
        """libmtmd's number of threads is fixed, but the kernel can move them at any moment."""
        for thread in psutil.Process().threads():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread.id, cores)


def main() -> None:
    front = ChildEnd.from_stdin()
    with front.loading():
        projector, info = load_projector(Path(front.load.path), front.load.settings)
    log_warnings()
    front.send(EncoderReady(info))
    EncoderChild(front, projector).run()


if __name__ == "__main__":
    main()
    os._exit(0)
