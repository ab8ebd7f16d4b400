"""Feed real files to the loop detector as if a model had written them, and list those that it would cut.

    python -m bench.loops MODEL.gguf FOLDER_OR_FILE...

Only the model's vocabulary is read.
"""

import argparse
import time
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

from runtime.generation.loops import LoopDetector
from runtime.llama.vocabulary import Vocabulary

# More than a reply would hold.
MOST_BYTES = 300_000


def texts(roots: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    for root in roots:
        for path in filter(Path.is_file, [root, *sorted(root.rglob("*"))]):
            with path.open("rb") as file:
                data = file.read(MOST_BYTES)
            if b"\0" not in data:
                yield path, data.decode(errors="replace")


def cut_after(reply: Sequence[int], prompt: Sequence[int], vocabulary: Vocabulary) -> int | None:
    detector = LoopDetector(None, array("i", prompt).tobytes(), vocabulary.pieces.texts)
    return next((count for count, token in enumerate(reply, 1) if detector.accept(token)), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("roots", type=Path, nargs="+")
    args = parser.parse_args()
    vocabulary = Vocabulary.load(args.model)
    files = total = cut = 0
    seconds = 0.0
    for path, text in texts(args.roots):
        tokens = vocabulary.tokenize(text)
        began = time.process_time()
        end = cut_after(tokens, [], vocabulary)
        seconds += time.process_time() - began
        files += 1
        total += end or len(tokens)
        if end:
            cut += 1
            as_copy = "also" if cut_after(tokens, tokens, vocabulary) else "but not"
            print(f"{path}: cut after {end:,} tokens, {as_copy} when it is copied from the prompt")
    print(f"{cut} of {files:,} files cut; {total:,} tokens, at {1e6 * seconds / max(total, 1):.2f} µs each")


if __name__ == "__main__":
    main()
