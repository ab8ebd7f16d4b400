"""A Responses request."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import anyio.to_thread
import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from actors.front.models.loaded import Jobs
from api.dialects.base import Exchange, OutputFormat, Preparer, Reply, StoredItems, StoredResponse
from api.dialects.conversation import ConversationBody, thinking_at
from api.dialects.openai.common import tier_used
from api.dialects.preamble import with_preamble
from api.dialects.responses import compacted
from api.dialects.responses.compaction import (
    CompactingReply,
    Compaction,
    Sizes,
    Summarised,
    last_turn_start,
    threshold_within,
)
from api.dialects.responses.echo import echoed_format, echoed_params, echoed_tool
from api.dialects.responses.items import History
from api.dialects.responses.recall import check_results, previous_items, require_store, resolved
from api.dialects.responses.reply import ResponsesReply
from api.dialects.responses.sealing import Seal, is_sealed
from api.dialects.responses.tools import NamedTool, ResponsesTool
from api.dialects.tools import allowed_only
from api.dialects.truncation import prepare_truncated
from api.dialects.wire import Json, typed
from runtime.errors import ContextOverflow, RequestError
from runtime.request.prompts import Conversation, Prompt, Request, Tool, ToolChoice
from runtime.request.reading import read_placement
from runtime.settings.schema import Limits


class ResponsesToolChoice(NamedTool):
    mode: Literal["auto", "required"] | None = None
    tools: list[NamedTool] | None = None


class ReasoningConfig(Struct):
    effort: str | None = None
    summary: str | None = None


class TextConfig(Struct):
    format: OutputFormat | None = None
    verbosity: str | None = None


class DeclaredTools(Struct):
    tools: list[ResponsesTool]


class ConversationName(Struct):
    id: str


class ContextManagement(Struct):
    type: Literal["compaction"]
    compact_threshold: Annotated[int, Meta(ge=1000)] | None = None


@dataclass
class _Progress:
    """What a body has taken in, or decided, on its way through the pipeline."""

    stored: StoredItems | None = None
    seal: Seal | None = None
    limits: Limits | None = None
    compaction: Compaction | None = None
    added: Sequence[Json] = ()  # the request's own items, which it adds to its conversation
    recalled: int | None = None  # how many items of `input` its conversation has already, if it is being resumed
    seen: Sequence[str] = ()  # the ids of its conversation's items
    compacts: bool | None = None  # whether it begins with a summary, if an earlier server has decided that
    summarised: Summarised | None = None  # the summary that an earlier server has finished


class ResponsesBody(ConversationBody, kw_only=True, dict=True):
    dialect = "responses"
    several_choices = False
    # Codex compacts its history on a failed response, but takes status 400 for a bug.
    overflow_in_stream = True

    input: str | list[Json] = field(default_factory=list)
    instructions: str | None = None
    # As they were sent, since the response repeats even the fields of tools that are skipped.
    tools: list[Json] = field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | ResponsesToolChoice = "auto"
    parallel_tool_calls: bool = True
    reasoning: ReasoningConfig = field(default_factory=ReasoningConfig)
    text: TextConfig = field(default_factory=TextConfig)
    include: list[str] = field(default_factory=list)
    metadata: Any = None
    stream_options: Any = None
    prompt: Any = None
    store: bool | None = None
    background: bool = False
    previous_response_id: str | None = None
    conversation_name: str | ConversationName | None = field(default=None, name="conversation")
    context_management: list[ContextManagement] = field(default_factory=list)
    truncation: Literal["auto", "disabled"] = "disabled"
    max_tool_calls: int | None = None
    safety_identifier: str | None = None
    service_tier: Any = None
    prompt_cache_key: Any = None
    prompt_cache_retention: Any = None
    prompt_cache_options: Any = None
    generate: Any = None
    client_metadata: Any = None

    @functools.cached_property
    def items(self) -> list[Json]:
        """The input, after the items of earlier turns once those have been recalled."""
        if isinstance(self.input, str):
            return [{"role": "user", "content": self.input}] if self.input else []
        return list(self.input)

    @functools.cached_property
    def unstored_history(self) -> list[Json] | None:
        """The items of the previous response. A caller sets this if it has kept them, and the store has not."""
        return None

    @functools.cached_property
    def _context(self) -> list[Json]:
        """The items as the model reads them, which differ once compaction items have been opened."""
        return self.items

    @functools.cached_property
    def _progress(self) -> _Progress:
        return _Progress()

    @property
    def _conversation_id(self) -> str:
        named = self.conversation_name
        return named.id if isinstance(named, ConversationName) else named or ""

    @property
    def _asks_for_summary(self) -> bool:
        return bool(self.items) and self.items[-1].get("type") == compacted.TRIGGER

    @property
    def _generates(self) -> bool:
        names = ("generate", "prompt_cache_options", "extra_params")
        return read_placement({name: getattr(self, name) for name in names}).generate

    @functools.cached_property
    def _history(self) -> History:
        if self.prompt:
            raise RequestError("`prompt` is not supported: send `instructions` and `input`", param="prompt")
        if not self.items and self._generates:
            raise RequestError("`input` is required, and must not be empty", param="input")
        sent = min(len(self.input), 1) if isinstance(self.input, str) else len(self.input)
        tools = typed({"tools": self.tools}, DeclaredTools).tools
        # Codex, which alone sends this field, prewarms only its first message and its tools. Many templates put the
        # tools after the system text, so if its other developer messages joined that, the prewarm would be of no use.
        is_codex = self.client_metadata is not None
        recalled = len(self._context) - sent
        return History(self.instructions, tools, self._context, recalled, first_alone=is_codex)

    @classmethod
    def read(cls, sent: Json) -> tuple[Self, Json]:
        body, fields = super().read(sent)
        # As parameters these would be refused, since other dialects do not have them.
        own = ("previous_response_id", "conversation", "background")
        return body, {name: value for name, value in fields.items() if name not in own}

    @property
    def own_items(self) -> int:
        """How many of the last `items` came with the request, and not from earlier turns."""
        return len(self._progress.added)

    def resume(self, conversation_id: str, own_items: int) -> None:
        """Say that `input` is all the `items` of a request in that conversation, which another server began."""
        self.conversation_name = conversation_id
        self._progress.recalled = len(self.items) - own_items

    def resume_compaction(self, compacts: bool, summarised: Summarised | None) -> None:
        """Keep to what another server has decided and done, though this one's context may have another size."""
        self._progress.compacts = compacts
        self._progress.summarised = summarised

    async def recall(self, stored: StoredItems) -> None:
        progress = self._progress
        progress.stored = stored
        if self.background:
            require_store(stored, "background")
        if self.background and self.store is False:
            raise RequestError("`background` needs `store`, or nobody could fetch the response", param="background")
        earlier = await self._earlier_items(stored)
        if self._conversation_id:
            progress.seen = [item["id"] for item in earlier]
        progress.added = await resolved(self.items[progress.recalled :], stored)
        self.items = self._context = [*earlier, *progress.added]
        has_sealed = any(map(is_sealed, self.items))
        if has_sealed or self.context_management or self._asks_for_summary:
            progress.seal = await stored.seal()
        if has_sealed and progress.seal:
            self._context, restart = await anyio.to_thread.run_sync(compacted.unsealed, self.items, progress.seal)
            if restart < len(earlier):
                # Or a long chain of responses would outgrow --max-body-size with items that nobody reads.
                self.items = compacted.opening(self.items[:restart]) + self.items[restart:]
        if self.previous_response_id or self._conversation_id:
            check_results(progress.added, [*earlier, *progress.added, *self._context])
        if not self.input and self.continue_final_message is None:
            # The previous reply is whole, and no start of this one.
            self.continue_final_message = False

    def prompts(self, limits: Limits) -> tuple[Prompt, ...]:
        self._progress.limits = limits
        return super().prompts(limits)

    def translate(self) -> Conversation:
        history, (tools, choice) = self._history, self._offered()
        effort = history.effort or self.reasoning.effort
        return Conversation(
            messages=history.messages, tools=tools, tool_choice=choice, thinking=thinking_at(effort), effort=effort
        )

    def implied(self) -> Json:
        probs = {"logprobs": True} if "message.output_text.logprobs" in self.include else {}
        output_format = self._history.format or self.text.format
        return super().implied() | (output_format.implied() if output_format else {}) | probs

    async def prepare(self, request: Request, preparer: Preparer) -> tuple[Request, Jobs]:
        items, n_ctx = self._context, preparer.model.info.n_ctx
        if self._generates and self._asks_for_summary:
            return await self._prepare_summary(items[:-1], None, Sizes.within(n_ctx, n_ctx), request, preparer)
        compacts = self._progress.compacts
        if self._generates and self.context_management and compacts is not False:
            threshold = threshold_within(n_ctx, self.context_management[-1].compact_threshold)
            with contextlib.suppress(ContextOverflow):
                jobs = await preparer.prepare(request)
                if len(jobs[0].tokens) <= threshold and not compacts:
                    return request, jobs
            sizes = Sizes.within(n_ctx, threshold)
            if last := await preparer.offload(lambda: last_turn_start(items, sizes)):
                return await self._prepare_summary(items[:last], items[last:], sizes, request, preparer)
        return await self._prepare_answer(request, preparer)

    def reply(self, exchange: Exchange) -> Reply:
        adds_turn = self._conversation_id and self._generates and self.store is not False
        conclusion = self._add_to_conversation if adds_turn else None
        parts = exchange, self._history.toolbox, self._settings(exchange), conclusion
        if not (compaction := self._progress.compaction):
            return ResponsesReply(*parts)
        reply = CompactingReply(*parts, compaction)
        if summarised := self._progress.summarised:
            reply.skip_summary(summarised)
        return reply

    def stored_response(self, reply: Reply) -> StoredResponse:
        assert isinstance(reply, ResponsesReply)
        required = bool(self.store or self.background)
        return StoredResponse(reply.response["id"], self.items, required=required, background=self.background)

    async def _earlier_items(self, stored: StoredItems) -> list[Json]:
        if self._progress.recalled is not None:
            return self.items[: self._progress.recalled]
        if self._conversation_id:
            if self.previous_response_id:
                raise RequestError("Give `conversation` or `previous_response_id`, not both", param="conversation")
            require_store(stored, "conversation")
            return await stored.conversation(self._conversation_id)
        if self.unstored_history is not None:
            return self.unstored_history
        return await previous_items(self.previous_response_id, stored) if self.previous_response_id else []

    async def _add_to_conversation(self, response_id: str, output: list[Json]) -> None:
        progress = self._progress
        assert progress.stored
        restart = output[0] if progress.compaction and not self._asks_for_summary else None
        items = [*progress.added, *output]
        await progress.stored.add_turn(self._conversation_id, response_id, items, restart, progress.seen)

    async def _prepare_summary(
        self, items: list[Json], last_turn: list[Json] | None, sizes: Sizes, request: Request, preparer: Preparer
    ) -> tuple[Request, Jobs]:
        seal, limits, settings = self._progress.seal, self._progress.limits, preparer.model.settings
        assert seal
        assert limits

        def chat_of(items: list[Json]) -> Conversation:
            return with_preamble(replace(self, input=items).conversation(limits), settings)

        compaction = Compaction(
            items=items,
            last_turn=last_turn,
            request=request,
            sizes=sizes,
            seal=seal,
            chat_of=chat_of,
            answer=self._prepare_answer,
        )
        if summarised := self._progress.summarised:
            history = await preparer.offload(lambda: compacted.opened(summarised.content, seal))
            prepared = request, await compaction.prepare_answer(history.context or [], preparer)
        else:
            prepared = await compaction.prepare_summary(preparer)
        self._progress.compaction = compaction
        return prepared

    async def _prepare_answer(self, request: Request, preparer: Preparer) -> tuple[Request, Jobs]:
        if self.truncation == "auto":
            return await prepare_truncated(request, preparer)
        return request, await preparer.prepare(request)

    def _settings(self, exchange: Exchange) -> Json:
        """What the response repeats of this request."""
        history = self._history
        names = ("service_tier", "prompt_cache_key", "prompt_cache_retention", "extra_params")
        placement = read_placement({name: getattr(self, name) for name in names})
        retention = "24h" if placement.retain else "in_memory"
        output_format = echoed_format(history.format or self.text.format or self.response_format, exchange.params)
        effort = history.effort or self.reasoning.effort or self.reasoning_effort
        return {
            **echoed_params(exchange.params),
            "top_logprobs": exchange.top_probs,
            "instructions": self.instructions,
            "text": {"format": output_format, "verbosity": self.text.verbosity or "medium"},
            "reasoning": {"effort": effort or None, "summary": self.reasoning.summary or None},
            "tools": [echoed_tool(tool) for tool in self.tools],
            "tool_choice": self._echoed_choice(),
            "max_tool_calls": self.max_tool_calls,
            "parallel_tool_calls": self.parallel_tool_calls,
            "metadata": self.metadata or {},
            "background": self.background,
            "previous_response_id": self.previous_response_id or None,
            "conversation": {"id": self._conversation_id} if self._conversation_id else None,
            "truncation": self.truncation,
            "service_tier": tier_used(placement),
            "prompt_cache_key": placement.prompt_cache_key or None,
            "prompt_cache_retention": retention if placement.prompt_cache_retention else None,
            "safety_identifier": self.safety_identifier,
            "user": self.user or None,
        }

    def _echoed_choice(self) -> str | Json:
        if isinstance(self.tool_choice, str):
            return self.tool_choice
        choice: Json = msgspec.to_builtins(self.tool_choice)
        return {"mode": "auto", "tools": []} | choice if choice["type"] == "allowed_tools" else choice

    def _offered(self) -> tuple[tuple[Tool, ...], ToolChoice]:
        toolbox, parallel = self._history.toolbox, self.parallel_tool_calls
        match self.tool_choice:
            case ResponsesToolChoice(type="allowed_tools", mode=mode, tools=allowed):
                names = toolbox.all_names(allowed or ())
                choice = ToolChoice(mode or "auto", None, parallel, only_offered=True)
                return allowed_only(toolbox.toolset.offered(names), names), choice
            case ResponsesToolChoice(name=str(name), namespace=namespace):
                name = toolbox.model_name(namespace, name)
                return toolbox.toolset.offered([name]), ToolChoice("required", name, parallel)
            case ResponsesToolChoice():
                raise RequestError("`tool_choice` needs the `name` of a function or custom tool", param="tool_choice")
            case plain:
                return toolbox.toolset.offered(), ToolChoice(plain, None, parallel)
