"""Having the model summarise a conversation, and the reply that begins with that summary."""

import bisect
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from actors.front.models.loaded import Jobs
from api.dialects.base import Exchange, Preparer
from api.dialects.choice import Fragment
from api.dialects.responses.compacted import CompactedHistory, replaceable_bytes, size_of, turn_starts, with_summary
from api.dialects.responses.events import output_items
from api.dialects.responses.reply import Conclusion, ResponsesReply
from api.dialects.responses.sealing import Seal
from api.dialects.responses.tools import Toolbox
from api.dialects.wire import Json, encode, new_id
from runtime.errors import ContextOverflow, Fault, RequestError
from runtime.request.events import Delta, Ending, Event, Finish, Text, Usage
from runtime.request.job import Job
from runtime.request.params import SamplingParams
from runtime.request.prompts import Conversation, Request, ToolChoice

_INSTRUCTION = """\
The conversation above is about to be removed from your context. Write the summary from which you will carry on, under \
these headings:
Task: what the user wants, and the rules that they set.
Done: what you did and found out, with exact names, paths, numbers and error messages.
Next: what is left to do.
Keep what still matters from any earlier summary. Use at most {words} words. Call no tool, and write nothing but the \
summary."""
_LONGEST_SUMMARY = 4096
# A history that does not fit the context is summarised a part at a time. Each part costs a whole prompt.
_MOST_CONTEXTS = 4
_MOST_PARTS = 4 * _MOST_CONTEXTS


@dataclass(frozen=True)
class Sizes:
    """The most tokens of a summary, and the most bytes of the user's messages that stay beside it."""

    summary_tokens: int
    kept_bytes: int

    @classmethod
    def within(cls, n_ctx: int, threshold: int) -> "Sizes":
        """Together they take less than half of `threshold`, so that the next compaction is many turns away."""
        return cls(min(_LONGEST_SUMMARY, n_ctx // 8, threshold // 4), threshold // 2)


def threshold_within(n_ctx: int, asked: int | None) -> int:
    """Return the size of prompt beyond which `context_management` compacts. It leaves room for a reply."""
    return min(asked or n_ctx - n_ctx // 4, n_ctx - n_ctx // 8)


def last_turn_start(items: list[Json], sizes: Sizes) -> int | None:
    """Return where the last turn begins, or None if what comes before it is too short to gain from a summary."""
    starts = turn_starts(items)
    if starts and replaceable_bytes(items[: starts[-1]], sizes.kept_bytes) > sizes.summary_tokens:
        return starts[-1]
    return None


class Summarised(Struct, frozen=True):
    """A summary that is finished: the `encrypted_content` of its item, and what its jobs have used."""

    content: str
    usage: Usage


@dataclass(kw_only=True)
class Compaction:
    """Summarises `items`. The prompt is the conversation itself and one more message, so nearly all of it is cached.

    `chat_of` renders items as the request does. `last_turn` stays as it is, and the model goes on to answer it with the
    jobs that `answer` prepares. Without one, the summary is all that was asked for.
    """

    items: list[Json]
    last_turn: list[Json] | None
    request: Request
    sizes: Sizes
    seal: Seal
    chat_of: Callable[[list[Json]], Conversation]
    answer: Callable[[Request, Preparer], Awaitable[tuple[Request, Jobs]]]
    _covered: int = 0  # how many of the items the summary that is being written is of
    _parts: int = 0

    async def prepare_summary(self, preparer: Preparer) -> tuple[Request, Jobs]:
        """Prepare a summary of all the items, or else of as many of the first as fit the context."""
        n_ctx = preparer.model.info.n_ctx
        room = n_ctx - self.sizes.summary_tokens
        self._covered = len(self.items)
        self._parts += 1
        while True:
            request = await preparer.offload(self._summary_request)
            try:
                jobs = await preparer.prepare(request)
                tokens = len(jobs[0].tokens)
            except ContextOverflow as overflow:
                tokens = overflow.n_prompt
            if tokens <= room:
                return request, jobs
            self._covered = _shorter(self.items[: self._covered], room / tokens)
            gains = replaceable_bytes(self.items[: self._covered], self.sizes.kept_bytes) > 0
            if not gains or tokens > _MOST_CONTEXTS * n_ctx or self._parts > _MOST_PARTS:
                raise ContextOverflow(tokens + self.sizes.summary_tokens, n_ctx)

    def take(self, summary: str) -> CompactedHistory | None:
        """Put the summary in the place of what it covers. Return None while there is more to summarise."""
        rest = self.items[self._covered :]
        self.items = with_summary(self.items[: self._covered], summary, self.sizes.kept_bytes) + rest
        if rest:
            return None
        context = None if self.last_turn is None else self.items + self.last_turn
        return CompactedHistory(summary=summary, kept_bytes=self.sizes.kept_bytes, context=context)

    async def prepare_answer(self, context: list[Json], preparer: Preparer) -> Jobs:
        chat = await preparer.offload(lambda: self.chat_of(context))
        _, jobs = await self.answer(replace(self.request, prompts=(chat,)), preparer)
        return jobs

    def _summary_request(self) -> Request:
        instruction = _INSTRUCTION.format(words=self.sizes.summary_tokens // 3)
        chat = self.chat_of([*self.items[: self._covered], {"role": "user", "content": instruction}])
        # The tools stay in the prompt, since it is cached with them.
        chat = replace(chat, tool_choice=ToolChoice("none"), add_generation_prompt=True, continue_final=None)
        return replace(self.request, prompts=(chat,), params=_summary_params(self.request.params, self.sizes))


class CompactingReply(ResponsesReply):
    """Its first output item is a compaction. The text of the summary is never sent.

    A server that takes it up can therefore write an unfinished summary anew.
    """

    def __init__(
        self, exchange: Exchange, toolbox: Toolbox, settings: Json, conclusion: Conclusion | None, work: Compaction
    ) -> None:
        super().__init__(exchange, toolbox, settings, conclusion)
        self.has_follow_up = True
        self._work: Compaction | None = work
        self._summary: list[str] = []
        self._spent = Usage()
        self._item_id = new_id("cmp_")
        self.answering: tuple[Summarised, Job] | None = None  # once its summary is followed by the job that answers

    def skip_summary(self, summarised: Summarised) -> None:
        """Begin with the answer, since an earlier server has finished the summary."""
        self._spent = summarised.usage
        self._end_summary(summarised.content)

    def take_up(self, response: Json, deltas: Sequence[Delta], log: bytes) -> None:
        if begun := output_items(log, "added"):
            self._item_id = begun[0]["id"]
            for item in self.leading:
                item["id"] = self._item_id
        if output_items(log, "done"):
            self._due = []
        super().take_up(response, deltas, log)

    def start(self) -> bytes:
        if self._begun:
            return b""
        return super().start() + self._numbered([self._item_event("added", self._compaction(""))])

    def record(self, event: Event) -> list[Fragment]:
        if not (self._work and isinstance(event, Delta)):
            return super().record(event)
        self._summary += [part.text for part in event.parts if isinstance(part, Text)]
        return []

    def write(self, event: Event) -> bytes:
        if not (self._work and isinstance(event, Delta)):
            return super().write(event)
        had_text = bool(self._summary)
        self.record(event)
        compacting = {"type": "response.compaction.compacting", "item_id": self._item_id, "output_index": 0}
        return self._frames([compacting] if self._summary and not had_text else [])

    async def follow_up(self, finish: Finish, preparer: Preparer) -> Jobs | Finish:
        self._spent = _added(self._spent, finish.usage)
        finish = replace(finish, usage=self._spent)
        if self._work is None:
            return await super().follow_up(finish, preparer)
        work = self._work
        compacted = work.take(self._take_summary(finish.ending))
        if compacted is None:
            _, jobs = await work.prepare_summary(preparer)
            return jobs
        answer = None if compacted.context is None else await work.prepare_answer(compacted.context, preparer)
        content = await preparer.offload(lambda: work.seal.close(encode(compacted)))
        self._end_summary(content)
        if not answer:
            return await super().follow_up(replace(finish, ending=Ending.EOS), preparer)
        self.answering = Summarised(content, self._spent), answer[0]
        return answer

    def _end_summary(self, content: str) -> None:
        item = self._compaction(content)
        self._work = None
        self.leading = [item]
        self._due = [self._item_event("done", item)]

    def _take_summary(self, ending: Ending) -> str:
        """A history is never replaced by nothing, or by a loop. A summary that is only too long is used as cut."""
        summary = "".join(self._summary).strip()
        self._summary = []
        if not summary or ending is Ending.LOOP:
            cause = "repeated itself in its summary" if summary else "wrote no summary"
            message = f"The model {cause}, so nothing was compacted; send the request again"
            raise RequestError(message, fault=Fault.INTERNAL)
        return summary

    def _compaction(self, content: str) -> Json:
        return {"id": self._item_id, "type": "compaction", "encrypted_content": content}

    def _item_event(self, verb: str, item: Json) -> Json:
        return {"type": f"response.output_item.{verb}", "output_index": 0, "item": item}


def _summary_params(params: SamplingParams, sizes: Sizes) -> SamplingParams:
    """The request's sampling, without what shapes or ends its answer.

    Reasoning gets a budget and is not turned off, which in some templates would change the cached system prompt.
    """
    return replace(
        params,
        n_predict=sizes.summary_tokens,
        reasoning_budget_tokens=sizes.summary_tokens // 4,
        reasoning_format="deepseek",
        stop=(),
        grammar="",
        json_schema=None,
        logit_bias=(),
        ignore_eos=False,
        n_indent=0,
        t_max_predict_ms=-1,
        n_probs=0,
    )


def _shorter(items: list[Json], share: float) -> int:
    """Return a place to cut that has a little less than that share of the bytes before it, or the first, or 0."""
    starts = turn_starts(items)
    offsets = [0, *itertools.accumulate(map(size_of, items))]
    fitting = bisect.bisect(starts, 0.9 * share * offsets[-1], key=offsets.__getitem__)
    return starts[max(fitting - 1, 0)] if starts else 0


def _added(earlier: Usage, usage: Usage) -> Usage:
    """A response's usage is that of all its jobs, which is what its key has been charged."""
    return replace(
        usage,
        prompt=earlier.prompt + usage.prompt,
        processed=earlier.processed + usage.processed,
        generated=earlier.generated + usage.generated,
        reasoning=earlier.reasoning + usage.reasoning,
        cache=replace(usage.cache, own=earlier.cache.tokens + usage.cache.own),
        prompt_ms=earlier.prompt_ms + usage.prompt_ms,
        generation_ms=earlier.generation_ms + usage.generation_ms,
    )
