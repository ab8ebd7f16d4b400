"""What a user installs works without the checkout. `make test-install` runs these."""

import re
import subprocess
import sys

import pytest

from tests.support import echo
from tests.support import server as servers
from tests.support.server import ROOT
from tests.support.upstream import installed_wheel

pytestmark = pytest.mark.slow


def pip(*arguments, folder=ROOT):
    command = [sys.executable, "-m", "pip", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.fixture(scope="module")
def engine_wheels(tmp_path_factory):
    """A folder with .venv's llama-cpp-python, so that it is not compiled again."""
    return installed_wheel(tmp_path_factory.mktemp("engine")).parent


def built_wheel(folder):
    pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("slotwise-*.whl"))


def git_address(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("package", [built_wheel, git_address])
def test_an_installed_slotwise_serves_a_chat_and_the_page(package, engine_wheels, echo_model, tmp_path, monkeypatch):
    venv, home = tmp_path / "venv", tmp_path / "home"
    for decoy in ("api", "actors", "runtime"):
        (home / decoy).mkdir(parents=True)
        (home / decoy / "__init__.py").write_text("raise SystemExit('the decoy was imported')")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    options = ["--no-compile", "--constraint", ROOT / "constraints.txt"]
    options += ["--find-links", engine_wheels, "--only-binary", "llama-cpp-python"]
    pip("--python", venv, "install", *options, package(tmp_path), folder=home)

    monkeypatch.setattr(servers, "SLOTWISE", [venv / "bin/slotwise"])
    monkeypatch.setattr(servers, "ROOT", home)
    with servers.serving(tmp_path, "-m", echo_model) as server:
        reply = server.post("/v1/chat/completions", messages=[{"role": "user", "content": echo.cue("Installed.")}])
        page = server.http.get("/")
        assert reply["choices"][0]["message"]["content"] == "Installed."
        assert (page.status_code, page.headers["content-type"].split(";")[0]) == (200, "text/html")
        assets = re.findall(r'(?:src|href)="(?!data:|#|https?:)([^"]+)"', page.text)
        assert {server.http.get(asset).status_code for asset in assets} == {200}
