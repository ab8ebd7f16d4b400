"""The work whose cost a client chooses. Each task runs in a worker process, which is killed past its budget."""

from typing import Any, ClassVar, Generic, TypeVar

from msgspec import Struct

from runtime.request.encoding import MediaShape
from runtime.request.files import FileTable
from runtime.request.job import Grammar, Job, OutputSpec
from runtime.request.media import Media
from runtime.request.params import SamplingParams
from runtime.request.prompts import Conversation, RawPrompt, Request
from runtime.settings.schema import ChatSettings
from runtime.status import ChatInfo, EngineInfo

T = TypeVar("T")


class Task(Struct, Generic[T], frozen=True):
    """Work for a worker, whose result is a `T`.

    `timeout` names the field of `Limits` that bounds its CPU time, and `subject` is what its errors call it. A task
    only waits for others in the same `queue`.
    """

    queue: ClassVar[str] = "templates"
    timeout: ClassVar[str] = "template_timeout"
    subject: ClassVar[str] = "templating and tokenising the prompt"


class GrammarTask(Task[T], frozen=True):
    queue = "grammars"
    timeout = "grammar_timeout"
    subject = "working out the grammar or schema"


class Measure(Task[MediaShape], frozen=True):
    """Decode a whole file, so that the encoder process only ever gets one that is sound and within the limits."""

    queue = "files"
    subject = "decoding the file"

    media: Media
    sample_rate: int


class Page(Struct, frozen=True):
    """A page of a PDF. It is `pictorial` if what it shows is not in its text, as with a scan or a drawing."""

    text: str
    pictorial: bool = False


class ReadPdf(Task[list[Page]], frozen=True):
    queue = "files"
    subject = "reading the PDF"

    data: bytes
    max_pages: int


class DrawPages(Task[list[bytes]], frozen=True):
    """Make pictures of a PDF's pages, by their indices. It does the first, and as many more as take about a second."""

    queue = "files"
    subject = "drawing a page of the PDF"

    data: bytes
    indices: tuple[int, ...]


class Prepare(Task[list[Job]], frozen=True):
    """In place of its bytes, each file of the request holds its id, which `files` has.

    `chat` is given for a name whose settings differ from those that its model was loaded with.
    """

    request: Request
    tenant: str
    engine: EngineInfo
    files: FileTable = {}
    chat: ChatSettings | None = None


class PromptText(Struct, frozen=True):
    text: str
    n_tokens: int


class Render(Task[PromptText], frozen=True):
    conversation: Conversation
    tenant: str
    files: FileTable = {}
    chat: ChatSettings | None = None


class DescribeChat(Task[ChatInfo], frozen=True):
    chat: ChatSettings


class Tokenize(Task[list[int]], frozen=True):
    prompt: RawPrompt
    add_special: bool
    parse_special: bool


class Compile(GrammarTask[Grammar | None], frozen=True):
    params: SamplingParams
    output: OutputSpec
    tenant: str


class MatcherState(Struct, frozen=True):
    """Where a reply stands in its grammar. Unless there is an `error`, it goes on with `forced` or within `mask`.

    `mask` has a bit for each token. A `satisfied` reply may end here, and a `complete` one must. The worker has
    already gone through the forced tokens, to `then`, which spares asking it again.
    """

    error: str = ""
    satisfied: bool = False
    complete: bool = False
    forced: tuple[int, ...] = ()
    mask: bytes = b""
    then: "MatcherState | None" = None


class StartMatch(GrammarTask[MatcherState], frozen=True):
    """Follow a grammar from its start through `text`. The worker keeps the place for `AdvanceMatch`."""

    grammar: Grammar
    text: str


class AdvanceMatch(GrammarTask[MatcherState], frozen=True):
    """Take back `rewind` forced tokens that the reply did not follow, and go on with `tokens`."""

    tokens: tuple[int, ...]
    rewind: int = 0


class CheckCall(GrammarTask[MatcherState], frozen=True):
    """Check a call's arguments against its tool's whole schema. The result has nothing but an `error`, or none."""

    schema: dict[str, Any]
    arguments: str


# What a reply asks of the worker that follows it.
ReplyTask = StartMatch | AdvanceMatch | CheckCall
