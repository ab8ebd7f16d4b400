"""A model's chat format: a conversation goes in, and its prompt comes out with the way to read the reply."""

from msgspec import Struct

from runtime.chat.boundaries import find_boundaries
from runtime.chat.marks import Shield, unmark
from runtime.chat.probe import Probe, probe_turns
from runtime.chat.reshape import reshape
from runtime.chat.sources import choose_sources, load_template
from runtime.chat.tokenizer import PromptTokenizer
from runtime.chat.traits import Traits, template_messages
from runtime.chat.turns import read_turns
from runtime.llama.vocabulary import Vocabulary
from runtime.request.job import OutputSpec
from runtime.request.prompts import Conversation
from runtime.settings.schema import ChatSettings, Limits


class Rendered(Struct):
    text: str
    tokens: list[int]
    boundaries: list[int]
    output: OutputSpec


class ChatFormat:
    def __init__(self, vocabulary: Vocabulary, settings: ChatSettings, limits: Limits) -> None:
        self.source = choose_sources(vocabulary, settings).plain
        self._template = load_template(self.source, limits)
        self._variables = {
            f"{name}_token": "" if token is None else vocabulary.detokenize([token])
            for name, token in (("bos", vocabulary.bos), ("eos", vocabulary.eos))
        }
        self._traits = probe_turns(Probe(self._template, self._variables)) or Traits()
        self._tokenizer = PromptTokenizer(vocabulary)
        self._shield = Shield(self._tokenizer.control_spellings, self.source)
        self.tool_syntax = "hermes"
        self.tools_native = False
        self.reasoning_syntax: str | None = None
        self.capabilities: dict[str, bool] = {}

    def render(self, conversation: Conversation) -> Rendered:
        turns = reshape(read_turns(conversation.messages, self._shield, self._traits.ids), self._traits)
        variables = {"messages": template_messages(turns, self._traits), **self._variables}
        marked = self._template({**variables, "add_generation_prompt": conversation.add_generation_prompt})
        prompt = self._tokenizer.tokenize(marked)
        return Rendered(unmark(marked), prompt.tokens, find_boundaries(conversation.messages, prompt), OutputSpec())
