"""Turns a request's files into tokens without encoding them, and gives their embeddings when the engine asks."""

import contextlib
import hashlib
import itertools
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import anyio.to_thread
from cachetools import LRUCache
from msgspec.structs import replace

from actors.front.encoder.actor import Encoder, Requester
from actors.front.worker_pool import WorkerPool
from runtime.errors import Fault, RequestError
from runtime.request.encoding import Encode, LayOut, MediaShape, ProjectorInfo
from runtime.request.files import FileTokens, file_tokens, split_key, with_files
from runtime.request.media import Embeddings, Media, Modality
from runtime.request.prompts import Prompt
from runtime.request.tasks import Measure

_LAYOUT_BYTES = 32 << 20
_CHUNK_BYTES = 256
_SHAPES = 1 << 14


@dataclass
class RequestFiles:
    """One request's pictures and clips. As a `MediaSource`, it is called with a chunk's key for its embeddings.

    In `prompts`, each file's bytes are replaced with its id, so that they are not sent to a worker again.
    """

    encoder: Encoder
    owner: str
    prompts: list[Prompt] = field(default_factory=list)
    tokens: dict[bytes, FileTokens] = field(default_factory=dict)
    originals: dict[bytes, tuple[Media, int]] = field(default_factory=dict)
    name: bytes = field(default_factory=secrets.token_bytes)

    async def __call__(self, key: bytes) -> Embeddings:
        file_id, index = split_key(key)
        task = Encode(file_id, *self.originals[file_id], index)
        place = list(self.originals).index(file_id), index
        return await self.encoder.embeddings(key, task, Requester(self.owner, self.name, place))


class FileLayouts:
    """Remembers each file's shape and tokens, so that a chat's old pictures are not decoded again on each turn."""

    def __init__(self, encoder: Encoder, projector: ProjectorInfo, workers: WorkerPool) -> None:
        self.encoder, self.projector, self._workers = encoder, projector, workers
        self._known: LRUCache[bytes, FileTokens] = LRUCache(_LAYOUT_BYTES, _size)
        self._shapes: LRUCache[tuple[str, str, Modality, bytes], MediaShape] = LRUCache(_SHAPES)

    async def measure(self, media: Media, tenant: str, salt: str) -> MediaShape:
        """Return a file's real shape, whatever type it was sent as. Raises a RequestError that names its part."""
        digest = await anyio.to_thread.run_sync(hashlib.sha256, media.data)
        key = tenant, salt, media.modality, digest.digest()
        if not (shape := self._shapes.get(key)):
            with _naming_part(media):
                shape = await self._workers.run(Measure(media, self.projector.sample_rate))
            self._shapes[key] = shape
        return shape

    async def lay_out(self, prompts: Sequence[Prompt], tenant: str, salt: str) -> RequestFiles:
        """Work out the placeholder tokens of each file in the prompts, without encoding any.

        For a file that cannot be used, raises a RequestError whose `param` is the file's part.
        """
        files = await anyio.to_thread.run_sync(self._identify, prompts, tenant, salt)
        for file_id, (media, number) in files.originals.items():
            if not (tokens := self._known.get(file_id)):
                shape = await self.measure(media, tenant, salt)
                with _naming_part(media):
                    tokens = self._known[file_id] = await self._tokens(file_id, shape, number)
            files.tokens[file_id] = tokens
        return files

    def _identify(self, prompts: Sequence[Prompt], tenant: str, salt: str) -> RequestFiles:
        files = RequestFiles(self.encoder, tenant)

        def identified(media: Media) -> list[Media]:
            number = next(pictures) if self.projector.numbered and media.modality == "image" else 0
            digest = hashlib.sha256(self.projector.identity + repr((tenant, salt, media.modality, number)).encode())
            digest.update(media.data)
            files.originals.setdefault(digest.digest(), (media, number))
            return [replace(media, data=digest.digest())]

        for prompt in prompts:
            pictures = itertools.count()
            files.prompts.append(with_files(prompt, identified))
        return files

    async def _tokens(self, file_id: bytes, shape: MediaShape, number: int) -> FileTokens:
        answer = await self.encoder.process.call(LayOut(shape, number))
        if answer.problem:
            raise RequestError(f"the projector cannot take this file: {answer.problem}")
        return file_tokens(file_id, answer.parts)


@contextlib.contextmanager
def _naming_part(media: Media) -> Iterator[None]:
    """Put the file's part into an error that names none."""
    try:
        yield
    except RequestError as error:
        if error.param or error.fault is Fault.UNAVAILABLE:
            raise
        raise RequestError(f"`{media.part}`: {error.message}", param=media.part, fault=error.fault) from error


def _size(file: FileTokens) -> int:
    return min(len(file.packed) + _CHUNK_BYTES * (len(file.chunks) + 1), _LAYOUT_BYTES)
