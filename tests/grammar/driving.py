"""Driving a guide as a slot does, with a script or with chance in place of a model."""

import json
from dataclasses import dataclass, field

import numpy as np

from runtime.grammar.check import check_grammar
from runtime.grammar.guide import Guides
from runtime.output.reader import ReplyReader
from runtime.request.events import Arguments, CallStart, Reasoning, Text
from runtime.request.job import Job, OutputSpec
from runtime.request.params import SamplingParams
from runtime.settings.schema import Limits


class Model:
    """A vocabulary with its guides."""

    def __init__(self, vocabulary):
        self.vocabulary = vocabulary
        self.guides = Guides(vocabulary)
        self.table = self.guides.prepare()
        # Chance alone would take thousands of tokens to close a string.
        closers = [token for sign in b"\"'<>/]})," for token in self.table.encode(chr(sign))]
        self.urge = np.zeros(vocabulary.size, np.float32)
        self.urge[closers] = np.log(vocabulary.size) - 3.5
        self.urge[list(vocabulary.end_tokens)] = np.log(vocabulary.size)

    def reply(self, output=None, **params):
        job = Job(choice=0, tokens=[], params=SamplingParams(**params), seed=0, output=output or OutputSpec())
        check_grammar(job.params, job.output, Limits())
        return Reply(self, self.guides.build(job), ReplyReader(job.output, job.params, self.vocabulary))


@dataclass
class Reply:
    model: Model
    guide: object
    reader: ReplyReader
    tokens: list = field(default_factory=list)
    parts: list = field(default_factory=list)
    sampled: int = 0

    def logits(self):
        logits = np.zeros(self.model.vocabulary.size, np.float32)
        self.guide.restrict(logits)
        return logits

    def accept(self, token):
        self.tokens.append(token)
        self.parts += self.reader.accept(token)
        self.guide.accept(token, self.reader.parser)

    def takes(self, text):
        """Write `text` for as long as the guide allows it, and say whether it allowed all."""
        for token in self.model.table.encode(text):
            if self.logits()[token] < 0:
                return False
            self.accept(token)
        return True

    def say(self, text):
        assert self.takes(text), self.raw
        return self

    @property
    def may_end(self):
        return all(self.logits()[list(self.model.vocabulary.end_tokens)] == 0)

    def wander(self, seed, closers=(), limit=3000):
        """Sample at random until the reply ends. Now and then, write one of `closers` if it is allowed."""
        random = np.random.default_rng(seed)
        wish = []
        while not (self.guide.complete or self.reader.parser.done):
            assert len(self.tokens) < limit, self.raw
            if forced := self.guide.forced():
                for token in forced:
                    self.accept(token)
                continue
            logits = self.logits()
            assert logits.max() == 0
            if closers and not wish and random.random() < 0.2:
                wish = self.model.table.encode(closers[random.integers(len(closers))])
            if wish and logits[wish[0]] == 0:
                token = wish.pop(0)
            else:
                wish, allowed = [], np.flatnonzero(logits == 0)
                odds = np.cumsum(np.exp(self.model.urge[allowed]), dtype=float)
                token = int(allowed[np.searchsorted(odds, random.random() * odds[-1])])
            self.sampled += 1
            if token in self.model.vocabulary.end_tokens:
                break
            self.accept(token)
        return self.finish()

    def finish(self):
        self.parts += self.reader.finish(cut=False)
        return self

    @property
    def raw(self):
        return self.model.vocabulary.detokenize(self.tokens)

    @property
    def text(self):
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self):
        return "".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @property
    def calls(self):
        calls = []
        for part in self.parts:
            if isinstance(part, CallStart):
                calls.append([part.name, ""])
            elif isinstance(part, Arguments):
                calls[-1][1] += part.text
        return [(name, json.loads(arguments)) for name, arguments in calls]
