"""The real Claude Code reads a PDF with its own tool."""

import pytest

from tests.clients.agents import CONTEXT, ClaudeCode
from tests.clients.scripting import call, scripted_template
from tests.files.pdfs import lines, pdf

pytestmark = pytest.mark.slow
TASK = "Read the report"


@pytest.fixture
def read(serve, box, echo_model, tmp_path):
    """Return what Claude Code prints, and the tokens of its longest prompt."""
    path, template = box.project / "report.pdf", tmp_path / "scripted.jinja"
    template.write_text(scripted_template("Qwen3-Coder", {TASK: [call("Read", file_path=path), "I have read it."]}))
    server = serve("-m", echo_model, "--chat-template-file", template, "--alias", "local", "-c", CONTEXT)
    box.connect(server.port)

    def read(data):
        path.write_bytes(data)
        printed = ClaudeCode(box).run(TASK, "--tools=Read", resume=False)
        return printed, max(request["prompt_tokens"] for request in server.get("/requests")["recent"])

    return read


def test_claude_code_gives_the_model_a_pdfs_text_and_goes_on_after_an_encrypted_one(read):
    printed, short = read(pdf(lines("x")))
    assert "I have read it." in printed
    printed, long = read(pdf(lines(*["x" * 99] * 20)))
    # A token is a byte, and the tool's result also states the file's size.
    assert long - short == pytest.approx(2000, abs=20)
    printed, _ = read(pdf(lines("x"), password=b"sesame"))
    assert "I have read it." in printed
