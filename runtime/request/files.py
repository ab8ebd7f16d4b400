"""The pictures and audio of a prompt, and the tokens that stand for each."""

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from runtime.request.encoding import Parts
from runtime.request.media import Media, MediaChunk, placeholders
from runtime.request.prompts import Conversation, Pair, Prompt, RawPrompt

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


def files_of(prompt: Prompt) -> list[Media]:
    match prompt:
        case Conversation():
            return [attachment.media for message in prompt.messages for attachment in message.attachments]
        case RawPrompt():
            return [piece for piece in prompt.pieces if isinstance(piece, Media)]
        case Pair():
            return [*prompt.query_media, *prompt.document_media]
    return []


def tokens_of(prompt: Prompt, files: FileTable) -> list[FileTokens]:
    """For a prompt whose files hold their ids."""
    return [files[media.data] for media in files_of(prompt)]


def with_files(prompt: Prompt, change: Callable[[Media], Media]) -> Prompt:
    """`change` gets the files in their order."""
    match prompt:
        case Conversation():
            messages = (
                replace(message, attachments=tuple(replace(a, media=change(a.media)) for a in message.attachments))
                for message in prompt.messages
            )
            return replace(prompt, messages=tuple(messages))
        case RawPrompt():
            return RawPrompt(tuple(change(piece) if isinstance(piece, Media) else piece for piece in prompt.pieces))
        case Pair():
            query, document = (tuple(map(change, files)) for files in (prompt.query_media, prompt.document_media))
            return replace(prompt, query_media=query, document_media=document)
    return prompt
