"""OpenAI's Completions."""

from typing import Any

from msgspec import field

from api.dialects.base import Body, Exchange, Reply
from api.dialects.choice import Choice, Fragment
from api.dialects.native import timings_json
from api.dialects.openai import ChoicesReply, StreamOptions
from api.dialects.raw import raw_prompts
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.events import Delta, Text
from runtime.request.prompts import Infill, Prompt, RawPrompt
from runtime.settings.schema import Limits


class CompletionsBody(Body, kw_only=True):
    dialect = "completions"

    prompt: Any
    suffix: str = ""
    echo: bool = False
    stream_options: StreamOptions = field(default_factory=StreamOptions)

    def prompts(self, limits: Limits) -> tuple[Prompt, ...]:
        prompts = raw_prompts(self.prompt, "prompt")
        if self.suffix:
            return tuple(Infill(prompt, RawPrompt((self.suffix,)), RawPrompt(())) for prompt in prompts)
        return prompts

    def reply(self, exchange: Exchange) -> Reply:
        if not self.echo:
            return CompletionsReply(exchange, self.stream_options, [])
        if exchange.params.n_probs:
            # Evaluation harnesses score a prompt this way, and would take the reply's probs for the prompt's.
            message = "`echo` with `logprobs` is not supported: only generated tokens have probabilities"
            raise RequestError(message, param="echo")
        echoes = [_spelled(prompt, exchange) for prompt in raw_prompts(self.prompt, "prompt")]
        return CompletionsReply(exchange, self.stream_options, echoes)


def _spelled(prompt: RawPrompt, exchange: Exchange) -> str:
    pieces = (piece.encode() if isinstance(piece, str) else exchange.vocabulary.piece(piece) for piece in prompt.pieces)
    return b"".join(pieces).decode(errors="replace")


class CompletionsReply(ChoicesReply):
    id_prefix = "cmpl-"
    chunk_object = whole_object = "text_completion"

    def __init__(self, exchange: Exchange, options: StreamOptions, echoes: list[str]) -> None:
        super().__init__(exchange, options)
        self._offsets = [0] * len(self.choices)
        for choice in self.choices if echoes else ():
            choice.append(Text(echoes[choice.index // exchange.params.n_cmpl]))

    def start(self) -> bytes:
        entries = (self.quiet_choice(choice) | self.whole_choice(choice) for choice in self.choices)
        return b"".join(self.chunk({"choices": [entry]}) for entry in entries)

    def delta(self, choice: Choice, event: Delta, fragments: list[Fragment]) -> bytes:
        text, logprobs = "".join([text for _, text in fragments]), self.logprobs(choice)
        if not text and not logprobs:
            return b""
        fields: Json = {"choices": [{"index": choice.index, "text": text, "logprobs": logprobs, "finish_reason": None}]}
        if event.usage:
            fields["timings"] = timings_json(event.usage)
        return self.chunk(fields)

    def quiet_choice(self, choice: Choice) -> Json:
        return {"index": choice.index, "text": "", "logprobs": None, "finish_reason": None}

    def whole_choice(self, choice: Choice) -> Json:
        return {"index": choice.index, "text": choice.text()}

    def logprobs(self, choice: Choice) -> Json | None:
        """llama-server's `content`, beside OpenAI's parallel lists where the probs are log-probabilities."""
        if not (probs := self.text_probs(choice)):
            return None
        if self.exchange.params.post_sampling_probs:
            return {"content": probs}
        offsets = []
        for entry in probs:
            offsets.append(self._offsets[choice.index])
            self._offsets[choice.index] += sum(byte & 0xC0 != 0x80 for byte in entry["bytes"])
        return {
            "content": probs,
            "tokens": [entry["token"] for entry in probs],
            "token_logprobs": [entry["logprob"] for entry in probs],
            # Worst first, so that of two tokens with one spelling the likelier stays.
            "top_logprobs": [{top["token"]: top["logprob"] for top in entry["top_logprobs"][::-1]} for entry in probs],
            "text_offset": offsets,
        }
