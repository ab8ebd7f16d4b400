"""Where references stand in prompts, and prompts with files or notes in their places."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from api.dialects.references import PromptWithFiles, Reference
from runtime.errors import RequestError
from runtime.request.files import files_of, with_files
from runtime.request.media import Media, Piece
from runtime.request.prompts import Conversation, Message, Prompt, RawPrompt


def references(prompts: Iterable[Prompt]) -> Iterator[Reference]:
    """Every reference in the prompts. Those that the user has just attached come out as `strict`."""
    for prompt in prompts:
        if not (files := files_of(prompt)):
            continue
        messages = prompt.messages if isinstance(prompt, Conversation) else ()
        earlier = len(_files(messages[: _start_of_attached(messages)]))
        for index, each in enumerate(files):
            if isinstance(each, Reference):
                yield replace(each, strict=index >= earlier)


def _start_of_attached(messages: Sequence[Message]) -> int:
    """Return the index from which a file is one that the user has just attached, and can still take away.

    Those are the files since the assistant last spoke, unless tools have answered it. What comes with or after a tool's
    result is the agent's own: that is how agents pass on a screenshot, and a refusal would stop them for good.
    """
    for index in reversed(range(len(messages))):
        if messages[index].role == "tool":
            return len(messages)
        # A last message of the assistant's is the start of the reply, and has answered nothing.
        if messages[index].role == "assistant" and index < len(messages) - 1:
            return index + 1
    return 0


def parts_in_history(prompts: Iterable[Prompt]) -> set[str]:
    """The files before the newest input, which is what the user has just attached, or the last tools' results.

    Clients send the history again with every turn, so refusing one of these would end the conversation for good.
    """
    earlier = (_history(prompt.messages) for prompt in prompts if isinstance(prompt, Conversation))
    return {file.part for messages in earlier for file in _files(messages)}


def _history(messages: Sequence[Message]) -> Sequence[Message]:
    start = max((index for index, message in enumerate(messages) if message.role in ("user", "tool")), default=0)
    while start and messages[start].role == messages[start - 1].role == "tool":
        start -= 1
    return messages[: min(start, _start_of_attached(messages))]


def _files(messages: Iterable[Message]) -> list[Media]:
    return files_of(Conversation(messages=tuple(messages)))


def filled(prompt: Prompt, by_part: Mapping[str, Sequence[Piece]], marker: str) -> Prompt:
    """Only a conversation's references can have become text."""
    match prompt:
        case PromptWithFiles(pieces=[str(text), *_], marked=True):
            prompt = RawPrompt(tuple(filter(None, _at_markers(text, files_of(prompt), marker))))
    return with_files(prompt, lambda reference: by_part[reference.part])


def _at_markers(text: str, files: Sequence[Media], marker: str) -> Iterator[Piece]:
    if (count := text.count(marker)) != len(files):
        message = f"`prompt_string` needs {marker} once for each file: it has {count}, for {len(files)} files"
        raise RequestError(message, param="prompt_string")
    first, *texts = text.split(marker)
    yield first
    for pair in zip(files, texts, strict=True):
        yield from pair
