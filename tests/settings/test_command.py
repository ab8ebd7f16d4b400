import json
import os
import subprocess
import sys

import pytest

from api.cli import main
from runtime import __version__
from tests.support import echo
from tests.support.server import ROOT, SLOTWISE


def run(*command):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LLAMA_", "SLOTWISE_"))}
    return subprocess.run(list(map(str, command)), cwd=ROOT, env=environment, capture_output=True, text=True)


def test_the_version_and_the_help_are_printed(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"slotwise {__version__}\n"
    assert main(["serve", "--help"]) == 0
    assert "-c, --ctx-size N" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "the first argument must be serve, plan,"),
        (["server"], "did you mean serve?"),
        (["serve", "--api-key", "a", "sesame"], "argument 3 of serve belongs to no flag"),
        (["serve", "--config", "two\nlines"], "--config takes a path"),
        (["serve", "--threds", "2"], "did you mean --threads?"),
    ],
)
def test_a_mistake_is_one_line_and_a_failure(capsys, arguments, message):
    assert main(arguments) == 1
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert message in error
    assert "sesame" not in error


def test_pull_prints_the_path_alone(echo_model):
    done = run(*SLOTWISE, "pull", echo_model)
    assert (done.returncode, done.stdout) == (0, f"{echo_model}\n")


def test_a_missing_model_is_one_line_and_a_failure(tmp_path):
    done = run(*SLOTWISE, "pull", tmp_path / "absent.gguf")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "absent.gguf" in done.stderr


def test_a_compose_file_for_llama_server_starts_unchanged(serve, echo_model):
    variables = {"MODEL": str(echo_model), "CTX_SIZE": "0", "N_GPU_LAYERS": "99", "ALIAS": "Qwen3-32B"}
    variables |= {"FLASH_ATTN": "true", "JINJA": "true", "THINK": "deepseek", "N_PREDICT": "4", "LOG_JSONL": "1"}
    server = serve(env={f"LLAMA_ARG_{name}": value for name, value in variables.items()} | {"LLAMA_API_KEY": "sesame"})
    server.http.headers["Authorization"] = "Bearer sesame"
    reply = server.post("/v1/chat/completions", messages=[{"role": "user", "content": echo.cue("Hello")}])
    assert (reply["model"], reply["choices"][0]["message"]["content"]) == ("Qwen3-32B", "Hell")

    lines = [json.loads(line) for line in server.log().splitlines()]
    origins = {line["origin"]: line for line in lines if line["event"] == "settings"}
    assert (origins["environment"]["n_gpu_layers"], origins["flags"]["port"]) == (99, server.port)
    assert "sesame" not in server.log()


LOGGING = """
import logging, structlog
from runtime.logs import configure_logs
from runtime.settings.schema import LogSettings

configure_logs(LogSettings(log_level="info", log_format={format!r}))
structlog.get_logger().debug("a prompt")
structlog.get_logger().info("served", user="two\\nlines")
logging.getLogger("httpcore").info("a header")
def fail(key):
    raise OSError("broken")
try:
    fail("ses" + "ame")
except OSError:
    logging.getLogger("hypercorn.error").exception("failed %s", "badly")
"""


def test_libraries_log_through_the_same_json_log():
    served, failed = map(json.loads, run(sys.executable, "-c", LOGGING.format(format="json")).stderr.splitlines())
    assert (served["event"], served["user"]) == ("served", "two\nlines")
    assert (failed["event"], failed["level"], failed["logger"]) == ("failed badly", "error", "hypercorn.error")
    assert "OSError: broken" in failed["exception"]


def test_the_text_log_keeps_an_event_on_one_line_and_shows_no_local_variables():
    log = run(sys.executable, "-c", LOGGING.format(format="text")).stderr
    assert log.splitlines()[0].endswith("served user='two\\nlines'")
    assert "OSError: broken" in log
    assert "sesame" not in log
