"""Play one of the race's scenes on libllama alone, and print its figures as JSON: the limit without drafts.

There is no HTTP, no sampler and no reader to be fair to. Every prefix is shared, prompts go first and in full batches,
and then all replies decode together, each taking its highest logit.
"""

import argparse
import asyncio
import json
import time
from array import array
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.client import Client, Messages, Reply, WrongAnswer, user
from bench.servers import CONTEXT, THREADS
from bench.workloads import WORKLOADS
from runtime.cache.policy import common_prefix
from runtime.chat.format import ChatFormat
from runtime.llama.batch import TokenRun
from runtime.llama.context import Context
from runtime.llama.context_params import ContextShape
from runtime.llama.model import Model
from runtime.logs import configure_logs
from runtime.request.prompts import Conversation, Message
from runtime.settings.engine import EngineSettings
from runtime.settings.schema import ChatSettings, Limits, LogSettings

_SEQUENCES = 128


@dataclass
class _Running:
    sequence: int
    most: int
    stops: bool
    reply: Reply
    said: list[int] = field(default_factory=list)


class BareClient(Client):
    """Each request gets a sequence of its own, and keeps it. At most `slots` decode at once."""

    def __init__(self, model: Path, slots: int) -> None:
        super().__init__(port=0)
        settings = EngineSettings()
        shape = ContextShape(CONTEXT, _SEQUENCES, settings.batch_size, settings.ubatch_size, _SEQUENCES, THREADS)
        self._context = Context(Model(model, settings), settings, shape)
        self._vocabulary = self._context.model.vocabulary
        self._chat = ChatFormat(self._vocabulary, ChatSettings(), Limits())
        self._slots = asyncio.Semaphore(slots)
        self._tokens: list[array[int]] = []
        self._running: list[_Running] = []

    async def chat(
        self,
        messages: Messages,
        max_tokens: int,
        reading: asyncio.Event | None = None,
        until: asyncio.Event | None = None,
        **extra: Any,
    ) -> Reply:
        reply = Reply(time.perf_counter())
        prompt = self._chat.render(Conversation(messages=tuple(Message(m["role"], m["content"]) for m in messages)))
        async with self._slots:
            own = _Running(self._prefill(array("i", prompt.tokens)), max_tokens, not extra.get("ignore_eos"), reply)
            self._running.append(own)
            while own in self._running:
                await asyncio.sleep(0)
                if self._running and self._running[0] is own:
                    self._step()
                if reading and len(own.said) > 10:
                    reading.set()
        reply.text, reply.tokens = self._vocabulary.detokenize(own.said), len(own.said)
        return reply

    def _prefill(self, tokens: "array[int]") -> int:
        """Evaluate all but the last token, in a new sequence."""
        sequence, wanted = len(self._tokens), tokens[:-1].tobytes()
        matches = ((common_prefix(known[:-1].tobytes(), wanted), id) for id, known in enumerate(self._tokens))
        held, source = max(matches, default=(0, 0))
        if held:
            self._context.share(source, sequence, held)
        for start in range(held, len(tokens) - 1, self._context.n_batch):
            self._decode([TokenRun(sequence, start, tokens[:-1][start : start + self._context.n_batch])])
        self._tokens.append(tokens)
        self.evaluated += len(tokens) - held
        return sequence

    def _step(self) -> None:
        texts = [self._tokens[each.sequence] for each in self._running]
        self._decode(
            [TokenRun(each.sequence, len(t) - 1, t[-1:], 1) for each, t in zip(self._running, texts, strict=True)]
        )
        chosen = self._context.logits(len(texts)).argmax(axis=1).tolist()
        for each, text, token in list(zip(self._running, texts, chosen, strict=True)):
            text.append(token)
            each.said.append(token)
            each.reply.arrivals.append(time.perf_counter())
            if len(each.said) == each.most or (each.stops and token in self._vocabulary.end_tokens):
                self._running.remove(each)

    def _decode(self, runs: list[TokenRun]) -> None:
        if not self._context.decode(runs):
            raise WrongAnswer("the pool is full")


async def play(model: Path, name: str) -> dict[str, object]:
    client = BareClient(model, WORKLOADS[name].slots)
    await client.fill([user("Hello.")], 4)
    client.evaluated = 0
    return {"figures": await WORKLOADS[name].scene(client), "evaluated": client.evaluated}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("workload", choices=[name for name, workload in WORKLOADS.items() if workload.bare])
    args = parser.parse_args()
    configure_logs(LogSettings())
    print(json.dumps(asyncio.run(play(args.model, args.workload))))


if __name__ == "__main__":
    main()
