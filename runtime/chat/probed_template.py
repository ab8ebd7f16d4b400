"""One chat template, with what probing it has shown. It writes a conversation as text with marks (see `marks.py`)."""

import functools
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from runtime.chat.detect import announced_syntax, detect_calls, detect_reasoning
from runtime.chat.fallback import FALLBACK_SYNTAX, offer_tools
from runtime.chat.marks import Shield, end_mark
from runtime.chat.probe import Probe, probe_reasoning, probe_tools, probe_turns
from runtime.chat.reply_start import ReplyStart, find_lead
from runtime.chat.reshape import reshape
from runtime.chat.sandbox import TemplateRefusal
from runtime.chat.sources import load_template
from runtime.chat.thinking import Thinking
from runtime.chat.traits import Traits, history_variables
from runtime.chat.turns import Turn, read_tools, read_turns, split_reasoning
from runtime.llama.vocabulary import Vocabulary
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES
from runtime.request.job import OutputSpec
from runtime.request.prompts import Conversation, Message
from runtime.settings.schema import ChatSettings, Limits


class ProbedTemplate:
    """`fault` says why the template cannot write a chat at all, if it cannot."""

    def __init__(self, source: str, vocabulary: Vocabulary, settings: ChatSettings, limits: Limits) -> None:
        self._source = source
        self._vocabulary = vocabulary
        self._settings = settings
        self._template = load_template(source, limits)
        self._tokens = {
            f"{name}_token": "" if token is None else vocabulary.detokenize([token])
            for name, token in (("bos", vocabulary.bos), ("eos", vocabulary.eos))
        }
        variables = {"enable_thinking": True, **_today(), **self._tokens}
        probe = Probe(self._template, variables)
        traits = probe_turns(probe)
        self.fault = None if traits else probe.refusal
        traits = traits or Traits()
        self.thinking = Thinking(probe, traits, source)
        probe = Probe(self._template, variables | self.thinking.variables(True, None))
        traits = probe_reasoning(probe, traits)
        reasoning = detect_reasoning(probe, traits, source, self._is_token)
        self.tool_syntax, self.traits = self._learn_tools(probe, traits, reasoning)
        self.reasoning_syntax = TOOL_SYNTAXES[self.tool_syntax].reasoning or reasoning
        self._reasoning_row = row = REASONING_SYNTAXES[self.reasoning_syntax] if self.reasoning_syntax else None
        # Clients wrap replayed reasoning in <think>, whatever the model's own tags are.
        self._think_tags = [(tags.open, tags.close) for tags in (REASONING_SYNTAXES["think"], row)] if row else []

    def write(self, conversation: Conversation, *, prefill: bool) -> tuple[str, OutputSpec]:
        """Return the marked prompt, and how to parse the reply. With `prefill` it ends inside the last message."""
        spec = OutputSpec(
            tool_syntax=self.tool_syntax,
            reasoning_syntax=self.reasoning_syntax,
            tools=conversation.tools,
            tool_choice=conversation.tool_choice,
        )
        messages = [split_reasoning(message, self._think_tags) for message in conversation.messages]
        turns = read_turns(messages, self._shield, self.traits.ids)
        if prefill:
            start = self._continue(turns, messages[-1], conversation, spec)
        elif conversation.add_generation_prompt:
            start = self._begin_reply(turns, conversation, spec)
        else:
            start = ReplyStart(self._render(turns, conversation, reply=False), "")
        return start.prompt, replace(spec, lead=start.lead)

    def _learn_tools(self, probe: Probe, traits: Traits, reasoning: str | None) -> tuple[str, Traits]:
        chosen = self._settings.tool_syntax
        if found := detect_calls(probe, traits, reasoning, [chosen] if chosen else list(TOOL_SYNTAXES)):
            return found[0], probe_reasoning(probe, probe_tools(probe, found[1]))
        traits = probe_tools(probe, traits)
        announced = announced_syntax(probe, traits, self._is_token) if traits.lists_tools else None
        syntax = chosen or announced or FALLBACK_SYNTAX
        # The template's own list of tools would ask for calls in another syntax than the one that is read.
        return syntax, traits if syntax == announced else replace(traits, lists_tools=False, writes_results=False)

    def _continue(self, turns: list[Turn], last: Message, conversation: Conversation, spec: OutputSpec) -> ReplyStart:
        """Write a prompt that ends inside the last message: in its answer, or in its reasoning if it has no answer."""
        *history, final = turns
        row, written = self._reasoning_row, conversation.messages[-1].content.lstrip()
        if row and written.startswith(row.open):
            # The client wrote the block itself, to start the reasoning or to skip it, and its spacing is meant.
            thought, close, answer = written.removeprefix(row.open).partition(row.close)
            text = row.turn + row.open + self._shield.text(thought) + close + self._shield.text(answer)
            return self._begin_reply(history, conversation, spec).without_lead().extended(text)
        if last.content:
            # Let the template write everything up to the answer, with a mark in its place. The answer is appended
            # afterwards, since the template would trim it.
            mark = end_mark(len(turns))
            whole = self._render([*history, replace(final, content=mark)], conversation, reply=False)
            prompt, found, _ = whole.partition(mark)
            start = (
                ReplyStart(prompt, find_lead(prompt, spec)) if found else self._begin_reply(history, conversation, spec)
            )
            return start.answering(row).extended(self._shield.text(last.content))
        start = self._begin_reply(history, conversation, spec)
        if row and last.reasoning:
            start = start if start.thinks(row) else start.without_lead().extended(row.turn + row.open)
            return start.extended(final.reasoning)
        return start

    def _begin_reply(self, turns: list[Turn], conversation: Conversation, spec: OutputSpec) -> ReplyStart:
        prompt = self._render(turns, conversation, reply=True)
        start = ReplyStart(prompt, find_lead(prompt, spec))
        # A template with no switch opens the reasoning whatever it is told.
        return start.answering(self._reasoning_row) if self._wants_thinking(conversation) is False else start

    def _render(self, turns: list[Turn], conversation: Conversation, *, reply: bool) -> str:
        try:
            return self._render_as(self.traits, turns, conversation, reply)
        except TemplateRefusal:
            # Probing cannot foresee every schema and history that a template fails on, but all take plain alternating
            # turns.
            return self._render_as(self.traits.plainest(), turns, conversation, reply)

    def _render_as(self, traits: Traits, turns: list[Turn], conversation: Conversation, reply: bool) -> str:
        syntax = TOOL_SYNTAXES[self.tool_syntax]
        tools = read_tools([tool for tool in conversation.tools if not tool.deferred], self._shield)
        if tools and not traits.lists_tools:
            turns, tools = offer_tools(turns, tools, syntax), []
        history = history_variables(reshape(turns, traits, syntax), tools, traits)
        return self._template({**self._options(conversation), **history, "add_generation_prompt": reply})

    def _options(self, conversation: Conversation) -> dict[str, Any]:
        """Return the template's variables other than the history. A request's own override the server's."""
        server, effort = dict(self._settings.chat_template_kwargs), conversation.effort
        if isinstance(server.get("reasoning_effort"), str):
            usual = server.pop("reasoning_effort")
            effort = effort or usual
        switches = self.thinking.variables(self._wants_thinking(conversation), effort)
        return {**_today(), **self._shield.value(server | switches | conversation.template_kwargs), **self._tokens}

    def _wants_thinking(self, conversation: Conversation) -> bool | None:
        wishes = (
            conversation.template_kwargs.get("enable_thinking"),
            conversation.thinking,
            self._settings.chat_template_kwargs.get("enable_thinking"),
            {"on": True, "off": False}.get(self._settings.reasoning),
        )
        return next((wish for wish in wishes if isinstance(wish, bool)), None)

    def _is_token(self, text: str) -> bool:
        return len(self._vocabulary.tokenize(text, parse_special=True)) == 1

    @functools.cached_property
    def _shield(self) -> Shield:
        special = {} if self._settings.parse_special_in_chat else self._vocabulary.special_tokens
        return Shield([spelling for spelling, token in special.items() if token.control], self._source)


def _today() -> Mapping[str, str]:
    now = datetime.now()
    return {"date_string": now.strftime("%d %b %Y"), "datetime": now.strftime("%b %d %Y")}
