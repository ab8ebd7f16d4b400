"""What stands in a prompt for each reference: a file, a document's text, or a note that says why neither does."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from api.dialects.base import Preparer, note_ignored
from api.dialects.documents import content_type_in, is_pdf, media_type_of, modality_of, text_of
from api.dialects.references import Document, Reference, Unreadable, refusal_of
from api.media import pdfs
from api.media.loading import Loader
from api.media.stored import Content, StoredFiles
from runtime.errors import Fault, RequestError
from runtime.media.errors import Unusable
from runtime.media.sources import scheme_of
from runtime.request.media import Media, Modality, Piece

_NOUNS: dict[Modality, str] = {"image": "pictures", "audio": "audio"}


@dataclass(frozen=True, kw_only=True)
class Resolver:
    """`old` has the parts in the history, and `room` is for the bytes of all the files. Only a chat takes documents."""

    preparer: Preparer
    stored: StoredFiles
    tenant: str
    salt: str
    old: set[str]
    room: int
    is_chat: bool

    async def resolve(self, named: Sequence[Reference]) -> dict[str, list[Piece]]:
        """Return the pieces for each part. Raises RequestError."""
        preparer = self.preparer
        settings, modalities = preparer.model.settings.media, preparer.model.modalities
        by_part: dict[str, list[Piece]] = await preparer.offload(
            lambda: {each.part: [unsupported(each, modalities)] for each in named if not may_fit(each, modalities)}
        )
        wanted = [each for each in named if each.part not in by_part]
        if len(wanted) > settings.max_media:
            counts = f"{settings.max_media + 1} of {len(wanted)}; at most {settings.max_media}"
            raise Unusable(f"is file {counts} are allowed by --max-media").at(wanted[settings.max_media].part)
        loader = await self._load(wanted)
        # A file that is named many times is sent to the workers as many times.
        room = self.room
        for each in wanted:
            try:
                content = self.stored.content(each.file_id) if each.file_id else Content(loader.data(each))
                by_part[each.part] = pieces = await self._pieces(each, content)
            except Unusable as problem:
                by_part[each.part] = [self.note_if_old(each, problem.at(each.part))]
                continue
            except RequestError as error:
                by_part[each.part] = [self.note_if_old(each, error)]
                continue
            room -= max(len(content.data), sum(map(_size, pieces)))
            if room < 0:
                raise Unusable("takes the files past --max-body-size and --max-fetched-size together").at(each.part)
        return by_part

    def note_if_old(self, reference: Reference, error: RequestError) -> str:
        """Return the note that stands for a faulty file in the history. For any other file, raise the error."""
        if reference.part not in self.old or error.fault is not Fault.INVALID:
            raise error
        return _note(reference.kind, error.message.replace(f"`{reference.part}`", "it"))

    async def _load(self, wanted: Sequence[Reference]) -> Loader:
        # The last ones go first, since they matter most if room runs out.
        for each in reversed(wanted):
            if each.file_id:
                await self.stored.load(each.file_id)
        loader = Loader(wanted, self.preparer.model.settings.media)
        await self.preparer.offload(loader.decode)
        await loader.follow()
        return loader

    async def _pieces(self, reference: Reference, content: Content) -> list[Piece]:
        if isinstance(reference, Document):
            # A stored file has a name even where its part gives none.
            heading = [f"Filename: {content.filename}"] if content.filename and not reference.filename else []
            pieces = await self._document(reference, content)
            return [*heading, *pieces] if self.is_chat else pieces
        if is_pdf(content.data):
            return await self._pdf(reference, content.data)
        return [await self._medium(reference, content.data)]

    async def _document(self, document: Document, content: Content) -> list[Piece]:
        url = "" if document.file_id or scheme_of(document.source) == "data" else document.source.partition("?")[0]
        content_type = content.content_type or content_type_in(document.source)
        media_type, charset = media_type_of(content_type, document.filename or content.filename or url)
        if is_pdf(content.data, media_type):
            return await self._pdf(document, content.data)
        if modality := modality_of(media_type):
            return [await self._medium(Reference(modality, b"", document.part, strict=document.strict), content.data)]
        self._require_chat()
        try:
            # Or whoever may name a picture could read any page or file that the server can.
            if url:
                raise Unusable("is named by a URL, and is no PDF, picture or audio; send text in the request")
            return [await self.preparer.offload(lambda: text_of(content.data, charset))]
        except Unusable as problem:
            return [_unreadable(document, str(problem))]

    async def _pdf(self, reference: Reference, data: bytes) -> list[Piece]:
        self._require_chat()
        model = self.preparer.model
        pdf = await pdfs.Pdf.of(data, model, self.tenant, self.salt)
        pages = await pdf.pages()
        if "image" in model.modalities:
            return pdfs.pieces(pages, await pdf.pictures(pages), reference.part)
        if pdfs.is_scan(pages):
            problem = "is a scanned PDF, and this model cannot see; add text to it by OCR, or use a model that sees"
            return [_unreadable(reference, problem)]
        if any(page.pictorial for page in pages):
            note_ignored("a page of a PDF", pdfs.UNSEEN)
        return pdfs.pieces(pages, (), reference.part)

    async def _medium(self, reference: Reference, data: bytes) -> Piece:
        modalities = self.preparer.model.modalities
        if not may_fit(reference, modalities):
            return unsupported(reference, modalities)
        file = Media(reference.modality, data, reference.part)
        modality = (await self.preparer.measure(file, self.salt)).modality
        if modality not in modalities:
            return unsupported(replace(reference, modality=modality), modalities)
        return replace(file, modality=modality)

    def _require_chat(self) -> None:
        """In a raw prompt, a document's text could spell special tokens."""
        if not self.is_chat:
            raise Unusable("is a document, which can stand only in the messages of a chat; send its text")


def may_fit(reference: Reference, modalities: frozenset[Modality]) -> bool:
    """A strict file is judged by its bytes, since `multimodal_data` does not say what it holds."""
    if isinstance(reference, Unreadable):
        return False
    if isinstance(reference, Document):
        return True
    return reference.modality in modalities or (reference.strict and bool(modalities))


def unsupported(reference: Reference, modalities: frozenset[Modality]) -> str:
    """The note for a file that the model has no sense for. Raises RequestError for a strict one."""
    param = _param(reference)
    if isinstance(reference, Unreadable):
        if reference.strict:
            raise RequestError(reference.problem, param=param)
        note_ignored("content that is not text", reference.kind)
        return reference.note
    takes = f"takes only {' and '.join(['text', *(_NOUNS[each] for each in sorted(modalities))])}"
    if reference.strict:
        hint = "" if modalities else "; a model that has a projector needs --mmproj"
        message = f"{reference.modality} input is not supported (`{reference.part}`): this model {takes}{hint}"
        raise RequestError(message, param=param)
    return _note(reference.modality, f"the model {takes}")


def _unreadable(reference: Reference, problem: str) -> str:
    """Return the note for a document that this model cannot read. Raises RequestError for a strict one."""
    if reference.strict:
        raise RequestError(refusal_of(reference.part, reference.kind, problem), param=_param(reference))
    return _note(reference.kind, f"it {problem}")


def _size(piece: Piece) -> int:
    return len(piece.data if isinstance(piece, Media) else piece)


def _param(reference: Reference) -> str:
    return "content" if ".content" in reference.part else reference.part


def _note(kind: str, reason: str) -> str:
    note_ignored("a file that the model cannot be given", reason)
    return f"[{kind} omitted: {reason}]"
