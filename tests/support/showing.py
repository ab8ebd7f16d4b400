"""Raw prompts with pictures and audio for the echo model, and what it must answer to them."""

from typing import NamedTuple

from tests.support import echo, projector
from tests.support.recital import letters, recital

# The projector that goes with each kind of memory or position.
PROJECTORS = {"llama": "phi4", "gemma3": "gemma3", "lfm2": "phi4", "qwen2vl": "qwen2vl"}
MARKER = "<__media__>"
_ROWS = 3


class Shown(NamedTuple):
    """A file, what the model recites in its place, and how many tokens it takes."""

    file: bytes
    spelt: str
    cells: int


def write_pair(folder, arch, **options):
    """The flags for an echo model and its projector."""
    echo.write(str(folder / f"{arch}.gguf"), arch)
    projector.write(str(folder / f"mmproj-{arch}.gguf"), PROJECTORS[arch], **options)
    return "-m", folder / f"{arch}.gguf", "--mmproj", folder / f"mmproj-{arch}.gguf"


def picture(arch, seed):
    """Of 64 letters, whatever the projector."""
    kind, side = PROJECTORS[arch], projector.SIDE
    text = letters(seed, side * side)
    square = [text[start : start + side] for start in range(0, len(text), side)]
    rows = {"phi4": [text], "gemma3": square, "qwen2vl": [text] * _ROWS}[kind]
    spelt = projector.spelt(text, kind)
    return Shown(projector.picture(*rows), spelt, len(spelt) - len(text) + sum(map(len, rows)))


def clip(seed):
    spelt = projector.spelt(text := letters(seed, 40), "audio")
    return Shown(projector.clip(text), spelt, len(spelt))


def in_view(*pieces):
    """With so much text after them that the reply begins with them."""
    return [*pieces, "_" * (echo.DISTANCE - len(spelt(pieces)))]


def spelt(pieces):
    return "".join(piece if isinstance(piece, str) else piece.spelt for piece in pieces)


def cells(pieces):
    return sum(len(piece) if isinstance(piece, str) else piece.cells for piece in pieces)


def native(pieces):
    return {
        "prompt_string": "".join(piece if isinstance(piece, str) else MARKER for piece in pieces),
        "multimodal_data": [projector.encoded(piece.file) for piece in pieces if isinstance(piece, Shown)],
    }


def show(server, pieces, count=120, headers=None, **fields):
    """Complete a raw prompt, check every byte and the count of its tokens, and return the reply."""
    body = {"prompt": native(pieces), "n_predict": count, **fields}
    response = server.http.post("/completion", json=body, headers=headers)
    assert response.status_code == 200, response.text
    reply = response.json()
    assert reply["content"] == recital(spelt(pieces), count)
    assert reply["tokens_evaluated"] == cells(pieces)
    return reply


def bodies(before, file, after):
    """By route, a prompt of one picture between two texts."""
    url, source = (
        projector.data_url(file),
        {"type": "base64", "media_type": "image/png", "data": projector.encoded(file)},
    )

    def user(text_type, picture):
        content = [{"type": text_type, "text": before}, picture, {"type": text_type, "text": after}]
        return [{"role": "user", "content": [part for part in content if part.get("text") != ""]}]

    raw = {"prompt": native([before, Shown(file, "", 0), after])}
    return {
        "/v1/chat/completions": {"messages": user("text", {"type": "image_url", "image_url": {"url": url}})},
        "/v1/responses": {"input": user("input_text", {"type": "input_image", "image_url": url})},
        "/v1/messages": {"messages": user("text", {"type": "image", "source": source})},
        "/v1/completions": raw,
        "/completion": raw,
    }
