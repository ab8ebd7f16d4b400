"""The paced device charges what its costs say, makes its caller wait for that, and computes exactly."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from runtime.llama.batch import TokenRun
from runtime.llama.context import Context
from runtime.llama.context_params import ContextShape
from runtime.llama.model import Model
from runtime.settings.engine import EngineSettings
from tests.devices import paced
from tests.support import echo
from tests.support.recital import letters, recite, together
from tests.support.server import ROOT

pytestmark = pytest.mark.slow

COSTS = paced.Costs(layers={1: 0.002, 101: 0.012}, attention={1: 1e-7, 10: 1e-7}, output={1: 0.001}, copy=1e-5)


def calls(model):
    """Make calls whose costs are known, and return when each ended. A process has its devices from its start."""
    settings = EngineSettings()
    context = Context(Model(model, settings), settings, ContextShape(4096, 2, 1024, 512, 8, threads=1))
    ended = {}
    for name, call in {
        "prompt": lambda: context.decode([TokenRun(0, 0, [65] * 1000)]),
        "other prompt": lambda: context.decode([TokenRun(1, 0, [66] * 51)]),
        "decode": lambda: context.decode([TokenRun(0, 1000, [67], 1), TokenRun(1, 51, [67], 1)]),
        "wait": context.wait,
        "save": lambda: context.save(1),
    }.items():
        call()
        ended[name] = time.monotonic()
    return ended


def test_a_call_returns_before_its_batch_ends_and_a_wait_after(echo_model, tmp_path):
    log = tmp_path / "paced.log"
    environment = os.environ | paced.environment(replace(COSTS, output={1: 1.5}), log)
    command = [sys.executable, "-m", "tests.devices.test_paced", echo_model]
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    ended = json.loads(done.stdout.splitlines()[-1])

    spans = [span for span in paced.spans(log) if span.kind != "late"]
    assert [(span.kind, span.tokens, span.seconds) for span in spans] == [
        # A lone sequence's cells are rounded up to 256.
        ("batch", 512, pytest.approx(0.012 * 512 / 101 + 512 * 512 * 1e-8)),
        ("batch", 488, pytest.approx(0.012 * 488 / 101 + 488 * 1024 * 1e-8)),
        ("batch", 51, pytest.approx(0.007 + 51 * 256 * 1e-8)),
        ("batch", 2, pytest.approx(0.0021 + (1001 + 52) * 1e-7)),
        ("output", 2, pytest.approx(3)),
        # The sequence's cells lie in two places.
        ("copy", 51, pytest.approx(51e-5)),
        ("copy", 1, pytest.approx(1e-5)),
    ]
    *_, output, _, copy = spans
    assert ended["decode"] < output.end <= ended["wait"] + 1e-6
    assert copy.end <= ended["save"] + 1e-6


def test_a_server_on_it_recites_exactly(serve, tmp_path):
    """The words have rows of zeros in the output layer, which the device skips."""
    model, log = tmp_path / "wide.gguf", tmp_path / "paced.log"
    words = [f"word{n}" for n in range(1000)]
    weights = echo.weights("llama", 259 + len(words))
    weights["output.weight"][-1] = 0
    echo.write(str(model), words=words, tensors=weights)
    server = serve("-m", model, "-np", 4, "-c", 8192, env=paced.environment(COSTS, log))
    start = time.monotonic()
    prompts = [letters(seed, 1500) for seed in range(12)]
    together(lambda prompt: recite(server, prompt, 40), prompts)
    # The pool cannot hold them all, so some come back from RAM.
    together(lambda prompt: recite(server, prompt, 40), prompts)
    end = time.monotonic()

    spans = [span for span in paced.spans(log) if start < span.start < end]
    assert sum(span.tokens for span in spans if span.kind == "batch") >= 12 * 1500
    assert any(span.kind == "copy" for span in spans)
    assert sum(span.seconds for span in spans if span.kind in ("batch", "output")) < end - start


if __name__ == "__main__":
    print(json.dumps(calls(sys.argv[1])))
