"""Pack what an offline CUDA machine needs: this checkout, llama.cpp's source, and wheels for Python 3.12."""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

from bench.gpu import CACHE, REVISION, ROOT, WHEELS
from bench.gpu.models import VOCABULARY
from tests.support.upstream import PACKAGE, installed_wheel, llama_cpp_source

LIMIT = 50_000_000
FOLDER = "slotwise-gpu"
PYTHON = "3.12"
# pip matches each tag exactly. 2.35 is Ubuntu 22.04's glibc.
PLATFORMS = ("manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 36)))
TEST_TOOLS = ("httpx", "hypothesis", "pytest", "pytest-asyncio", "pytest-xdist", "websockets")
# A machine may have no ensurepip, and a toolkit no nvml.h.
TOOLS = ("pip", "nvidia-nvml-dev")
SOURCE = (
    *("CMakeLists.txt", "LICENSE", "cmake", "common", "include", "licenses", "src", "tests", "tools", "vendor"),
    *("ggml/CMakeLists.txt", "ggml/cmake", "ggml/include", "ggml/src/*.*", "ggml/src/ggml-cpu", "ggml/src/ggml-cuda"),
    *("ggml/src/ggml-rpc", "models/templates", VOCABULARY, "scripts/*.cmake"),
    *("ui/apps/chat/*.in", "ui/apps/chat/*.cmake", "ui/apps/chat/CMakeLists.txt"),
)


def requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [*project["dependencies"], *TEST_TOOLS, *TOOLS]
    wanted += [line for line in metadata.requires(PACKAGE) or [] if "extra ==" not in line]
    # PyAV would take the bundle past its limit, and only audio needs it.
    return [line for line in wanted if not line.startswith((PACKAGE, "av>"))]


def gather_wheels(folder: Path) -> None:
    options = ["--only-binary", ":all:", "--python-version", PYTHON, *(f"--platform={tag}" for tag in PLATFORMS)]
    options += ["--quiet", "--constraint", str(ROOT / "constraints.txt"), "--dest", str(folder)]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, *requirements()], check=True)
    installed_wheel(folder, libraries=False)
    # It only downloads from the hub.
    next(folder.glob("hf_xet-*")).unlink()
    for wheel in folder.glob("*.whl"):
        _store_uncompressed(wheel)


def _store_uncompressed(wheel: Path) -> None:
    """xz over the whole bundle then does much better than each wheel's own compression."""
    stored = wheel.with_suffix(".stored")
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(stored, "w") as target:
        for member in source.infolist():
            target.writestr(member, source.read(member), compress_type=zipfile.ZIP_STORED)
    stored.replace(wheel)


def _git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def contents(scratch: Path) -> dict[Path, Path]:
    """Each file or folder of the bundle, by the place that it would have in this checkout."""
    names = _git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    files = {ROOT / name: ROOT / name for name in names if (ROOT / name).is_file()}
    source = llama_cpp_source()
    for path in (path for pattern in SOURCE for path in sorted(source.glob(pattern))):
        files[CACHE / source.parent.name / path.relative_to(source.parent)] = path
    gather_wheels(scratch / "wheels")
    (scratch / "revision").write_text(_git("describe", "--always", "--dirty"))
    return files | {WHEELS: scratch / "wheels", REVISION: scratch / "revision"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", nargs="?", type=Path, default=ROOT / "dist" / f"{FOLDER}.tar.xz")
    bundle = parser.parse_args().bundle
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, bundle.name)
        with tarfile.open(draft, "w:xz", preset=6) as tar:
            for place, path in contents(Path(scratch)).items():
                tar.add(path, FOLDER / place.relative_to(ROOT))
        size = draft.stat().st_size
        if size >= LIMIT:
            sys.exit(f"the bundle would have {size / 1e6:.1f} MB, and its limit is {LIMIT / 1e6:.0f}")
        bundle.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft, bundle)
    print(f"{bundle}: {size / 1e6:.1f} MB. Unpack it on the other machine, and run `python3 -m bench.gpu` in {FOLDER}.")


if __name__ == "__main__":
    main()
