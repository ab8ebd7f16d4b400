import pytest

from tests.adapters.files import LOWEST, write_flip
from tests.support.server import serving


@pytest.fixture(scope="package")
def adapter_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    swap = write_flip(folder / "swap.gguf", adapter__lora__task_name="shouting")
    return swap, write_flip(folder / "lowest.gguf", bit=LOWEST)


@pytest.fixture(scope="package")
def server(tmp_path_factory, echo_model, adapter_files):
    """Adapter 0 is `swap` and 1 is `lowest`, and neither is on by default. The model is its own draft."""
    folder = tmp_path_factory.mktemp("server")
    flags = ["-m", echo_model, "-md", echo_model, "-a", "echo", "-np", 6, "-c", 16384, "--metrics"]
    flags += ["--lora", ",".join(map(str, adapter_files)), "--lora-init-without-apply", "--slot-save-path", folder]
    with serving(folder, *flags) as server:
        yield server
