"""Write a saved slot that holds a picture, and the usage counts of the request that made it.

cd CHECKOUT_OF_THE_RELEASE && python -m tests.released.record_pictures
"""

import json
import lzma
import tempfile
from pathlib import Path

from tests.released.record import FLAGS, GENERATED, HERE
from tests.support import showing
from tests.support.server import serving

ALL_USAGE = "/usage?from=2000-01-01&to=2999-01-01"


def record(folder):
    """With M-RoPE, where a picture's cells are not its positions."""
    pair = showing.write_pair(folder, "qwen2vl")
    pieces = showing.in_view("<", showing.picture("qwen2vl", "released"), ">")
    with serving(folder, *pair, "--slot-save-path", folder, *FLAGS) as server:
        reply = showing.show(server, pieces, GENERATED, id_slot=1)
        server.post("/slots/1?action=save", filename="slot-2-qwen2vl")
        usage = server.get(ALL_USAGE)
    shown = {"prompt": showing.native(pieces), "content": reply["content"], "usage": usage}
    (HERE / "slot-2.json").write_text(json.dumps(shown) + "\n")
    files = {"echo-qwen2vl.gguf": pair[1], "mmproj-qwen2vl.gguf": pair[3], "slot-2-qwen2vl": folder / "slot-2-qwen2vl"}
    for name, file in (files | {"usage-1.sqlite": folder / "data/usage.sqlite"}).items():
        (HERE / f"{name}.xz").write_bytes(lzma.compress(file.read_bytes()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        record(Path(name))
