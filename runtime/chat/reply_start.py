"""The end of a prompt that is already the start of the reply."""

from typing import NamedTuple

from runtime.chat.marks import unmark
from runtime.output.notation import ReasoningSyntax
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES
from runtime.request.job import OutputSpec

_LEAD_WINDOW = 256


class ReplyStart(NamedTuple):
    """A marked prompt. `lead` is its end that already belongs to the reply, which the parser reads first."""

    prompt: str
    lead: str

    def extended(self, marked: str) -> "ReplyStart":
        return ReplyStart(self.prompt + marked, self.lead + unmark(marked))

    def without_lead(self) -> "ReplyStart":
        return ReplyStart(self.prompt.removesuffix(self.lead), "")

    def thinks(self, row: ReasoningSyntax) -> bool:
        """Whether the prompt ends by opening the reasoning."""
        return self.lead.strip() == row.open.strip()

    def answering(self, row: ReasoningSyntax | None) -> "ReplyStart":
        """Return a copy that closes the reasoning, if the prompt has just opened it."""
        return self.extended(row.close) if row and self.thinks(row) else self


def find_lead(prompt: str, spec: OutputSpec) -> str:
    """Return the end of `prompt` that belongs to the reply, such as an open think tag, an empty block or a header."""
    tail = prompt[-_LEAD_WINDOW:]
    syntax = TOOL_SYNTAXES[spec.tool_syntax] if spec.tool_syntax else None
    markers = [syntax.opener, *syntax.silent] if syntax else []
    if name := spec.reasoning_syntax or (syntax and syntax.reasoning):
        row = REASONING_SYNTAXES[name]
        if row.turn:
            _, turn, header = tail.rpartition(row.turn)
            return turn + header if turn and row.close not in header else ""
        markers += (row.open, row.close, *row.spellings(row.answer_open))
    start = len(tail)
    while found := next((m for m in markers if m.strip() and tail[:start].rstrip().endswith(m.strip())), None):
        start = tail.rindex(found.strip(), 0, start)
    return tail[start:]
