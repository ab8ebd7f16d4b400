import anthropic
import openai
import pytest

from tests.support import projector
from tests.support.server import serving

KEYS = "ada", "bob", "eve"


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="package")
def server(folder, echo_model):
    """Its model sees and hears. Requests are Ada's, unless they name another key."""
    projector.write(str(folder / "mmproj.gguf"))
    flags = f"""
        -m {echo_model} --mmproj {folder}/mmproj.gguf -c 8192 -np 1 -n 64 --api-key {",".join(KEYS)}
        --media-path {folder} --max-file-size 150M --file-quota 160M
    """
    with serving(folder, *flags.split()) as server:
        server.http.headers["Authorization"] = "Bearer ada"
        yield server


@pytest.fixture
def gpt(server):
    """Each test begins with no files."""
    with openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="ada", max_retries=0, _strict_response_validation=True
    ) as gpt:
        for file in gpt.files.list():
            gpt.files.delete(file.id)
        yield gpt


@pytest.fixture
def claude(server, gpt):
    with anthropic.Anthropic(
        base_url=server.url, api_key="ada", max_retries=0, _strict_response_validation=True
    ) as claude:
        yield claude
