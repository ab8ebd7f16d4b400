"""What a `file` or a `document` part holds: text, a PDF, a picture or audio."""

import encodings
import encodings.aliases
import mimetypes
import re

from werkzeug.http import parse_options_header

from runtime.media.errors import Unusable
from runtime.request.media import Modality

_LONGEST_HEADER = 256
_UNLABELLED = "application/octet-stream"
_PDF = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1024}%PDF-")
# A data URL that says so, or base64 that begins with `%PDF-`.
_INLINE_PDF = re.compile(r"data:application/pdf;|(?:data:[^,]{0,256},)?JVBERi[0-3]")
_MODALITIES: dict[str, Modality] = {"image": "image", "audio": "audio"}
_CHARSETS = {*encodings.aliases.aliases, *encodings.aliases.aliases.values()}


def media_type_of(content_type: str, filename: str) -> tuple[str, str]:
    """Return the media type and the charset, either of which may be empty. The file's name can give the type."""
    media_type, parameters = parse_options_header(content_type[:_LONGEST_HEADER])
    if media_type == _UNLABELLED or "/" not in media_type:
        media_type = mimetypes.guess_type(filename[-_LONGEST_HEADER:])[0] or ""
    return media_type.lower(), parameters.get("charset", "")


def content_type_in(source: str) -> str:
    """Return what a data URL declares, or nothing for any other source."""
    header = source[:_LONGEST_HEADER].partition(",")[0] if source.startswith("data:") else ""
    return header.removeprefix("data:").removesuffix(";base64")


def modality_of(media_type: str) -> Modality | None:
    """None for a document. A drawing in SVG is text."""
    return None if media_type.endswith("+xml") else _MODALITIES.get(media_type.partition("/")[0])


def is_pdf(data: bytes, media_type: str = "") -> bool:
    return media_type == "application/pdf" or bool(_PDF.match(data))


def is_inline_pdf(source: str) -> bool:
    """Tell without decoding it."""
    return bool(_INLINE_PDF.match(source))


def text_of(data: bytes, charset: str) -> str:
    """Without a charset it is UTF-8. Raises Unusable.

    Nearly any type may be text: Windows labels a CSV file as Excel's, and browsers label TypeScript as video.
    """
    charset = charset or "UTF-8"
    # Python also has codecs that are no charsets, and one of them takes quadratic time.
    if encodings.normalize_encoding(charset.lower()) not in _CHARSETS:
        raise Unusable(f"has the unknown encoding `{charset}`; send it as UTF-8")
    not_text = Unusable(
        f"is not text in the encoding {charset}; if it is text, save it as UTF-8, or name its encoding in its type, as "
        "in `text/csv;charset=windows-1252`; if it is a picture or audio, give its type, as in `audio/webm`; save any "
        "other document as a PDF"
    )
    try:
        text = data.decode(charset).removeprefix("\ufeff")
        # UTF-7 can spell half a character, which could not be sent on to a worker.
        text.encode()
    except (UnicodeError, LookupError):
        raise not_text from None
    # UTF-16 and many binary files are valid UTF-8, but no text has a NUL.
    if "\0" in text:
        raise not_text
    return text
