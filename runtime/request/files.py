"""The files of a prompt: where they stand among its texts, and the tokens that stand for each."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from runtime.request.encoding import Parts
from runtime.request.media import Attachment, Media, MediaChunk, Piece, placeholders
from runtime.request.prompts import Conversation, Message, Pair, Prompt, RawPrompt

_T = TypeVar("_T")
_INDEX_BYTES = 4


class FileTokens(Struct, frozen=True):
    """`packed` is int32: a run of placeholders for each of `chunks`, and the tokens around them."""

    packed: bytes
    chunks: tuple[MediaChunk, ...]

    @property
    def tokens(self) -> Sequence[int]:
        return memoryview(self.packed).cast("i")

    def chunks_at(self, offset: int) -> Iterator[MediaChunk]:
        return (replace(chunk, start=offset + chunk.start) for chunk in self.chunks)


# By the files' ids. An id is a hash of the bytes, the tenant, and all else that the embeddings depend on.
FileTable = Mapping[bytes, FileTokens]


def file_tokens(file_id: bytes, parts: Parts) -> FileTokens:
    tokens = array("i")
    chunks: list[MediaChunk] = []
    for part in parts:
        if isinstance(part, int):
            tokens.append(part)
        else:
            key = file_id + len(chunks).to_bytes(_INDEX_BYTES)
            chunks.append(MediaChunk(key, len(tokens), part.cells, part.causal))
            tokens.extend(placeholders(key, part.cells, part.positions))
    return FileTokens(tokens.tobytes(), tuple(chunks))


def split_key(key: bytes) -> tuple[bytes, int]:
    """A chunk's file, and its index there."""
    return key[:-_INDEX_BYTES], int.from_bytes(key[-_INDEX_BYTES:])


def with_files(prompt: Prompt, change: Callable[[Media], Iterable[Piece]]) -> Prompt:
    """Return the prompt with each file replaced by what `change` returns for it. Files are visited in order.

    This is the only function that knows where each kind of prompt keeps its files.
    """

    def changed(pieces: Iterable[_T | Media]) -> Iterator[_T | Piece]:
        for piece in pieces:
            yield from change(piece) if isinstance(piece, Media) else (piece,)

    match prompt:
        case Conversation():
            messages = (
                holding(each, changed(pieces_of(each))) if each.attachments else each for each in prompt.messages
            )
            return replace(prompt, messages=tuple(messages))
        case RawPrompt():
            # It may be a hundred thousand token ids, and rarely has a file.
            has_files = any(issubclass(kind, Media) for kind in set(map(type, prompt.pieces)))
            return RawPrompt(tuple(changed(prompt.pieces))) if has_files else prompt
        case Pair():
            # Its files follow its texts, so nothing but a file can take their place.
            query, document = (
                tuple(piece for piece in changed(files) if isinstance(piece, Media))
                for files in (prompt.query_media, prompt.document_media)
            )
            return replace(prompt, query_media=query, document_media=document)
    return prompt


def files_of(prompt: Prompt) -> list[Media]:
    found: list[Media] = []

    def collect(media: Media) -> tuple[Media]:
        found.append(media)
        return (media,)

    with_files(prompt, collect)
    return found


def tokens_of(prompt: Prompt, files: FileTable) -> list[FileTokens]:
    """Return the tokens of each of a prompt's files, whose bytes must have been replaced with their ids."""
    return [files[media.data] for media in files_of(prompt)]


def merged(pieces: Iterable[Piece], separator: str = "\n") -> list[Piece]:
    """Join adjacent texts with `separator`. Nothing goes between a text and a file, as in llama-server."""
    result: list[Piece] = []
    texts: list[str] = []
    for piece in pieces:
        if not isinstance(piece, str):
            result += (separator.join(texts), piece) if texts else (piece,)
            texts = []
        elif piece:
            texts.append(piece)
    return [*result, separator.join(texts)] if texts else result


def holding(message: Message, pieces: Iterable[Piece], separator: str = "\n") -> Message:
    """The message with `pieces` as its content."""
    texts, attachments, length = [], [], 0
    for piece in merged(pieces, separator):
        if isinstance(piece, str):
            texts.append(piece)
            length += len(piece)
        else:
            attachments.append(Attachment(length, piece))
    return replace(message, content="".join(texts), attachments=tuple(attachments))


def pieces_of(message: Message) -> Iterator[Piece]:
    """Texts and files in turn, beginning and ending with a text."""
    start = 0
    for attachment in message.attachments:
        yield from (message.content[start : attachment.offset], attachment.media)
        start = attachment.offset
    yield message.content[start:]
