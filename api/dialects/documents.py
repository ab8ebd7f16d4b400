"""What a `file` or a `document` part holds: text, or a picture or audio for `api.media` to load."""

import encodings
import encodings.aliases
import mimetypes

from werkzeug.http import parse_options_header

from runtime.media.errors import Unusable
from runtime.media.sources import inline_bytes, scheme_of

_LONGEST_HEADER = 256
_UNLABELLED = ("", "application/octet-stream")
_PDF = "is a PDF, which cannot be read; send its text, or its pages as pictures"
_CHARSETS = {*encodings.aliases.aliases, *encodings.aliases.aliases.values()}


def media_type_of(content_type: str, filename: str) -> tuple[str, str]:
    """Return the media type and the charset, either of which may be empty. The file's name can give the type."""
    media_type, parameters = parse_options_header(content_type[:_LONGEST_HEADER])
    if media_type in _UNLABELLED:
        media_type = mimetypes.guess_type(filename[-_LONGEST_HEADER:])[0] or ""
    return media_type.lower(), parameters.get("charset", "")


def content_type_in(source: str) -> str:
    """Return what a data URL declares, or nothing for any other source."""
    header = source[:_LONGEST_HEADER].partition(",")[0] if source.startswith("data:") else ""
    return header.removeprefix("data:").removesuffix(";base64")


def text_of(source: str, media_type: str, charset: str) -> str:
    """Raises Unusable.

    Nearly any type may be text: Windows labels a CSV file as Excel's, and browsers label TypeScript as video.
    """
    if media_type == "application/pdf":
        raise Unusable(_PDF)
    if not source or scheme_of(source) != "data":
        raise Unusable("is not in the request, and no file is stored or fetched for it; send it as base64")
    data = inline_bytes(source)
    # A PDF that is not compressed would pass for text.
    if data.startswith(b"%PDF-"):
        raise Unusable(_PDF)
    # Python also has codecs that are no charsets, and one of them takes quadratic time.
    if encodings.normalize_encoding(charset.lower()) not in _CHARSETS:
        raise Unusable(f"has the unknown encoding `{charset}`; send it as UTF-8")
    not_text = Unusable(
        f"is not text in the encoding {charset}; if it is text, save it as UTF-8, or name its encoding as in "
        "`data:text/csv;charset=windows-1252;base64,`; if it is a picture or audio, give its type as in "
        "`data:audio/webm;base64,`"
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
