"""Where references stand in prompts, and prompts with files or notes in their places."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from api.dialects.references import Piece, PromptWithFiles, Reference, holding, pieces_of
from runtime.errors import RequestError
from runtime.request.media import Media
from runtime.request.prompts import Conversation, Message, Pair, Prompt, RawPrompt


def references(prompts: Iterable[Prompt]) -> Iterator[Reference]:
    return (each for prompt in prompts for each in _candidates(prompt) if isinstance(each, Reference))


def _candidates(prompt: Prompt) -> Iterable[object]:
    match prompt:
        case Conversation(messages=messages):
            return _files(messages)
        case PromptWithFiles(pieces=pieces):
            return pieces
        case Pair():
            return (*prompt.query_media, *prompt.document_media)
    return ()


def parts_in_history(prompts: Iterable[Prompt]) -> set[str]:
    """The files before the newest input, which is the user's last message or the last tools' results.

    Clients send the history again with every turn, so refusing one of these would end the conversation for good.
    """
    earlier = (_history(prompt.messages) for prompt in prompts if isinstance(prompt, Conversation))
    return {file.part for messages in earlier for file in _files(messages)}


def _history(messages: Sequence[Message]) -> Sequence[Message]:
    start = max((index for index, message in enumerate(messages) if message.role in ("user", "tool")), default=0)
    while start and messages[start].role == messages[start - 1].role == "tool":
        start -= 1
    return messages[:start]


def _files(messages: Iterable[Message]) -> Iterator[Media]:
    return (attachment.media for message in messages for attachment in message.attachments)


def filled(prompt: Prompt, by_part: Mapping[str, Piece], marker: str) -> Prompt:
    """Only a conversation's references can have become notes."""

    def fill(pieces: Iterable[object]) -> list[Piece]:
        return [by_part[piece.part] if isinstance(piece, Media) else str(piece) for piece in pieces]

    def files(pieces: Iterable[object]) -> tuple[Media, ...]:
        return tuple(piece for piece in fill(pieces) if isinstance(piece, Media))

    match prompt:
        case Conversation(messages=messages):
            whole = (holding(each, fill(pieces_of(each))) if each.attachments else each for each in messages)
            return replace(prompt, messages=tuple(whole))
        case PromptWithFiles(pieces=[str(text), *rest], marked=True):
            return RawPrompt(tuple(filter(None, _at_markers(text, files(rest), marker))))
        case PromptWithFiles(pieces=pieces):
            return RawPrompt(tuple(fill(pieces)))
        case Pair():
            return replace(prompt, query_media=files(prompt.query_media), document_media=files(prompt.document_media))
    return prompt


def _at_markers(text: str, files: Sequence[Media], marker: str) -> Iterator[Piece]:
    if (count := text.count(marker)) != len(files):
        message = f"`prompt_string` needs {marker} once for each file: it has {count}, for {len(files)} files"
        raise RequestError(message, param="prompt_string")
    first, *texts = text.split(marker)
    yield first
    for pair in zip(files, texts, strict=True):
        yield from pair
