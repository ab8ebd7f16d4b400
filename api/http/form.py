"""The current request's body as a multipart form: in memory, or with its file passed on as it arrives."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from quart import request
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.http import parse_options_header
from werkzeug.sansio import multipart

from api.http.body import read_bytes, stream_body
from api.http.context import current
from runtime.errors import RequestError

_MOST_PARTS = 1000
# The most that a form holds beside its file, and that a part's headers may take.
_TEXT_BYTES = 1 << 20
_SLICE_BYTES = 256 << 10
_MALFORMED = "The body is not a whole multipart form with the boundary of its Content-Type"

_Part = multipart.Field | multipart.File


class FileHeader(NamedTuple):
    """What a form says of its file. Either may be empty."""

    filename: str
    content_type: str


class FormParser:
    """Is fed a form in chunks of any size, and yields the bytes of each part, in slices, with that part."""

    def __init__(self, boundary: str) -> None:
        self._decoder = multipart.MultipartDecoder(boundary.encode(), _TEXT_BYTES, max_parts=_MOST_PARTS)
        self._part: _Part | None = None
        self._held = b""

    def feed(self, chunk: bytes) -> Iterator[tuple[_Part, bytes]]:
        for start in range(0, len(chunk), _SLICE_BYTES):
            data = self._held + chunk[start : start + _SLICE_BYTES]
            # Given half of the `--` that closes a form, Werkzeug adds a carriage return to the last part.
            end = len(data.removesuffix(b"-").removesuffix(b"-"))
            self._held = data[end:]
            yield from self._decode(data[:end])

    def finish(self) -> Iterator[tuple[_Part, bytes]]:
        yield from self._decode(self._held)
        yield from self._decode(None)

    def _decode(self, data: bytes | None) -> Iterator[tuple[_Part, bytes]]:
        try:
            self._decoder.receive_data(data)
            while not isinstance(event := self._decoder.next_event(), multipart.NeedData | multipart.Epilogue):
                if isinstance(event, _Part) and event.name is None:
                    raise RequestError("The form has a field without a name")
                if isinstance(event, _Part):
                    self._part = event
                elif isinstance(event, multipart.Data) and self._part:
                    yield self._part, event.data
        except RequestEntityTooLarge:
            raise RequestError(f"The form has more than {_MOST_PARTS} fields, or is malformed") from None
        except UnicodeDecodeError:
            raise RequestError("The name of a field or file in the form is not in the encoding UTF-8") from None
        except ValueError:
            raise RequestError(_MALFORMED) from None


class _Fields:
    """The parts that are kept in memory."""

    def __init__(self) -> None:
        self.size = 0
        self._parts: list[tuple[_Part, list[bytes]]] = []

    def add(self, part: _Part, data: bytes) -> None:
        if not self._parts or self._parts[-1][0] is not part:
            self._parts.append((part, []))
            self.size += len(str(part.headers))
        self._parts[-1][1].append(data)
        self.size += len(data)

    def values(self) -> dict[str, Any]:
        """Return files as bytes and the rest as text. Fields called `name[]` make a list. Empty ones are left out."""
        lists: defaultdict[str, list[str | bytes]] = defaultdict(list)
        for part, slices in self._parts:
            data = b"".join(slices)
            lists[part.name].append(data if isinstance(part, multipart.File) else _text(part, data))
        fields: dict[str, Any] = {}
        for name, values in lists.items():
            if all(value == "" for value in values):
                continue
            if name.endswith("[]"):
                fields[name.removesuffix("[]")] = values
            elif len(values) > 1:
                raise _repeated(name)
            else:
                fields[name] = values[0]
        return fields


async def read_form() -> dict[str, Any]:
    """Return the fields, with each file as bytes."""
    parser, fields = _parser(), _Fields()
    body = await read_bytes()

    def parse() -> dict[str, Any]:
        for part, data in (*parser.feed(body), *parser.finish()):
            fields.add(part, data)
        return fields.values()

    return await current().offload(parse)


async def stream_form(name: str, write: Callable[[bytes], Awaitable[None]]) -> tuple[FileHeader, dict[str, Any]]:
    """Give the file in the field `name` to `write` as it arrives. Return its header, and the other fields."""
    parser, fields = _parser(), _Fields()
    file: _Part | None = None

    async def take(slices: Iterator[tuple[_Part, bytes]]) -> None:
        nonlocal file
        for part, data in slices:
            if part.name != name:
                fields.add(part, data)
            elif file and part is not file:
                raise _repeated(name)
            else:
                file = part
                await write(data)
            if fields.size > _TEXT_BYTES:
                raise RequestError(f"The form has over {_TEXT_BYTES} bytes outside its field `{name}`", param=name)

    async for chunk in stream_body():
        await take(parser.feed(chunk))
    await take(parser.finish())
    # Text without a name or a type is most likely a path, from a `curl -F` that lacks its `@`.
    if not file or not (isinstance(file, multipart.File) or "Content-Type" in file.headers):
        raise RequestError(f"The form needs a file as `{name}`, as `curl -F {name}=@PATH` sends it", param=name)
    filename = file.filename if isinstance(file, multipart.File) else ""
    return FileHeader(filename, file.headers.get("Content-Type", "")), fields.values()


def _parser() -> FormParser:
    if request.mimetype != "multipart/form-data":
        raise RequestError("The body must be multipart/form-data, as `curl -F file=@PATH` sends it")
    if not (boundary := request.mimetype_params.get("boundary")):
        raise RequestError(_MALFORMED)
    return FormParser(boundary)


def _text(part: _Part, data: bytes) -> str:
    charset = parse_options_header(part.headers.get("Content-Type"))[1].get("charset", "")
    try:
        return data.decode("latin-1" if charset.lower() == "iso-8859-1" else "utf-8")
    except UnicodeDecodeError:
        name = part.name[:64]
        raise RequestError(f"The form's `{name}` is not text in the encoding UTF-8", param=name) from None


def _repeated(name: str) -> RequestError:
    return RequestError(f"The form has `{name[:64]}` more than once", param=name[:64])
