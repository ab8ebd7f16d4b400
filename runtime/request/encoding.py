"""What the front asks of a model's encoder process, and what that reports."""

from msgspec import Struct

from runtime.request.media import Embeddings, Media, Modality


class MediaShape(Struct, frozen=True):
    """All that a file's tokens depend on. For audio, the width is the number of samples."""

    modality: Modality
    width: int
    height: int = 1


class ChunkShape(Struct, frozen=True):
    cells: int
    positions: int
    causal: bool


# A file in a prompt: the tokens that the model wants around and between its chunks, and those chunks.
Parts = list[int | ChunkShape]


class ProjectorInfo(Struct, frozen=True, kw_only=True):
    """`identity` is a hash of the file and of the settings that change its output. `device` is None on the CPU.

    A projector that is `numbered` writes each picture's number in the prompt into its tokens or positions.
    """

    identity: bytes
    modalities: frozenset[Modality]
    sample_rate: int
    device: str | None
    threads: int
    numbered: bool


class LayOut(Struct, frozen=True):
    """`number` counts the pictures before this one, where the projector is `numbered`."""

    shape: MediaShape
    number: int = 0


class Encode(Struct, frozen=True):
    """The chunk `index` of a file. The process knows by `file_id` whether it has the file ready."""

    file_id: bytes
    media: Media
    number: int
    index: int


class EncoderCall(Struct, frozen=True):
    """Each call gets one `EncoderAnswer`."""

    id: int
    task: LayOut | Encode


class Abandon(Struct, frozen=True):
    """Answer this call as soon as can be, with or without a result."""

    id: int


class LimitCores(Struct, frozen=True):
    """Use at most this many cores, or all of them with None."""

    cores: int | None


EncoderCommand = EncoderCall | Abandon | LimitCores


class EncoderReady(Struct, frozen=True, tag=True):
    info: ProjectorInfo


class EncoderAnswer(Struct, frozen=True, tag=True):
    """One of the results, or else the `problem`."""

    id: int
    parts: Parts = []
    embeddings: Embeddings | None = None
    problem: str = ""
