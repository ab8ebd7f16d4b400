"""Placing on real devices: RPC workers with little memory, which refuse an allocation beyond it."""

import contextlib
import fcntl
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.devices import rpc
from tests.placement.models import SMALL_DENSE, Sizes, write_hollow, write_random
from tests.support.server import ROOT, SLOTWISE, serving, wait_for

MIB, GIB = 1 << 20, 1 << 30
PROMPT = "Experts that stay in RAM must give the same text. " * 3
JSON = {"SLOTWISE_LOG_FORMAT": "json"}


def text(server):
    return server.post("/completion", prompt=PROMPT, n_predict=48, temperature=0, ignore_eos=True)["content"]


def events(server, name):
    lines = (json.loads(line) for line in server.log().splitlines() if line.startswith("{"))
    return [line for line in lines if line["event"] == name]


def slotwise(*arguments, env=None):
    variables = os.environ | (rpc.environment() if env is None else env)
    return subprocess.run([*SLOTWISE, *map(str, arguments)], cwd=ROOT, env=variables, capture_output=True, text=True)


def plan(*flags):
    done = slotwise("plan", *flags)
    assert done.returncode == 0, done.stderr
    return dict(re.findall(r"^  (\S+): (.*)$", done.stdout, re.MULTILINE))


def test_a_plan_whose_reader_has_left_ends_quietly(echo_model):
    command = [*SLOTWISE, "plan", "-m", str(echo_model)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as planning:
        planning.stdout.close()
        assert ("BrokenPipeError" in planning.stderr.read(), planning.wait()) == (False, 1)


@pytest.fixture
def workers(tmp_path):
    """The flag for new workers with these amounts of memory."""
    with contextlib.ExitStack() as stack:
        yield lambda *sizes: ("--rpc", ",".join(stack.enter_context(rpc.Worker(tmp_path, n)).address for n in sizes))


@pytest.fixture(scope="module")
def on_the_host(moe, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("host"), "-m", moe, "--numa", "distribute") as server:
        reply = text(server)
    assert len(set(reply)) > 8
    return reply


@pytest.mark.restarts(1)
def test_experts_larger_than_their_device_need_no_flags(serve, workers, moe, on_the_host):
    assert moe.stat().st_size > 32 * MIB
    device = workers(32 * MIB)
    planned = plan("-m", moe, *device)
    server = serve("-m", moe, *device, env=rpc.environment() | JSON)
    assert text(server) == on_the_host

    [placed] = events(server, "placement")
    assert (placed["RPC0"], placed["pool"]) == (planned["RPC0"], planned["pool"])
    assert placed["RPC0"].startswith("7 layers")
    assert placed["CPU"].startswith("the experts of 4 layers")

    def libraries(process):
        return {Path(region.path) for region in process.memory_maps()}

    # By its path, since libggml may have been linked with an RPC backend of its own.
    backend = (rpc.programs() / "libggml-rpc.so").resolve()
    assert backend in libraries(server.engines()[0]) - libraries(server.fork_servers()[0])
    assert not any(path.name.startswith("libllama") for path in libraries(psutil.Process(server.process.pid)))

    server.engines()[0].kill()
    assert text(server) == on_the_host
    assert [line["pool"] for line in events(server, "placement")] == [planned["pool"]] * 2


def test_an_engine_waits_its_turn_and_tries_smaller_when_memory_is_refused(serve, workers, moe, on_the_host, tmp_path):
    boastful = {"PYTHONPATH": str(Path(__file__).with_name("boastful"))}
    (tmp_path / "cache").mkdir()
    # Another model is still loading.
    with (tmp_path / "cache/devices.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        server = serve("-m", moe, *workers(32 * MIB), env=rpc.environment() | JSON | boastful, wait=False)
        wait_for(lambda: events(server, "waiting for another model to load"))
        assert not events(server, "placement")
    wait_for(server.healthy)
    assert text(server) == on_the_host
    assert events(server, "trying a smaller placement")
    assert any("allocate" in line["line"] for line in events(server, "libllama") if line["level"] == "error")


def test_memory_that_is_refused_at_the_first_full_batch_leads_to_a_smaller_placement(
    serve, workers, moe, on_the_host, tmp_path
):
    strained = {
        "PYTHONPATH": str(Path(__file__).with_name("strained")),
        "DEVICES_LOCK": str(tmp_path / "cache/devices.lock"),
    }
    flags = ("-m", moe, *workers(64 * MIB), "-ngl", 99, "-c", 2048)
    server = serve(*flags, env=rpc.environment() | JSON | strained)
    assert text(server) == on_the_host
    [retry] = events(server, "trying a smaller placement")
    assert retry["cause"].endswith("while the lock was held")
    assert ["experts" in placed["CPU"] for placed in events(server, "placement")] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["mean", "none"])
def test_a_model_that_embeds_gets_through_its_first_full_batch(serve, workers, moe, pooling):
    flags = ("-m", moe, "--embeddings", "--pooling", pooling, "-c", 512)
    servers = serve(*flags, *workers(GIB), env=rpc.environment()), serve(*flags)
    placed, on_the_host = (
        np.array(server.http.post("/embedding", json={"content": PROMPT}).json()[0]["embedding"]) for server in servers
    )
    assert placed == pytest.approx(on_the_host, abs=0.02)


@pytest.mark.slow
def test_the_first_batch_stays_within_the_positions_that_a_model_has(serve, workers, pull):
    """This reranker has learnt 512, and libllama aborts on a later one."""
    flags = ("-m", pull("cross-encoder/ms-marco-MiniLM-L6-v2"), "--reranking", "-ub", 1024)
    server = serve(*flags, *workers(GIB), env=rpc.environment())
    ranked = server.post("/v1/rerank", query="What do cats eat?", documents=["Taxes are due.", "Cats eat fish."])
    assert ranked["results"][0]["index"] == 1


@pytest.mark.slow
def test_experts_are_spread_over_unequal_devices_beside_a_draft_model(serve, workers, moe, on_the_host, echo_model):
    server = serve("-m", moe, "-md", echo_model, *workers(32 * MIB, 20 * MIB), env=rpc.environment() | JSON)
    assert text(server) == on_the_host
    assert events(server, "placement")[0].keys() >= {"RPC0", "RPC1"}
    assert not events(server, "trying a smaller placement")


@pytest.mark.slow
def test_a_dense_model_leaves_whole_layers_in_ram(serve, workers, tmp_path):
    dense = write_random(tmp_path / "dense.gguf", SMALL_DENSE)
    server = serve("-m", dense, *workers(28 * MIB), env=rpc.environment() | JSON)
    assert text(server) == text(serve("-m", dense))
    assert re.match(r"[1-6] layers?,", events(server, "placement")[0]["RPC0"])


def weights(line):
    return float(re.search(r"weights ([\d.]+) MiB", line)[1])


@pytest.mark.parametrize(
    ("flags", "in_ram"),
    [
        (["--n-cpu-moe", 2, "-ot", r"blk\.5\.ffn_up=CPU"], 14),
        pytest.param(["--cpu-moe", "-ot", r"blk\.0\.=RPC0"], 30, marks=pytest.mark.slow),
        pytest.param(["-ngl", 3], 25, marks=pytest.mark.slow),
    ],
)
def test_flags_decide_which_weights_stay_in_ram(workers, moe, flags, in_ram):
    assert round(weights(plan("-m", moe, *workers(GIB), "-c", 2048, *flags)["CPU"])) == in_ram


@pytest.mark.slow
def test_feed_forward_weights_and_the_draft_model_go_where_they_are_told(workers, moe, tmp_path):
    dense = write_random(tmp_path / "dense.gguf", SMALL_DENSE)
    flags = ("-dev", "RPC0", "--n-cpu-ffn", 2, "-md", moe, "-devd", "RPC1", "-ncmoed", 5)
    planned = plan("-m", dense, *workers(GIB, GIB), "-c", 2048, *flags)
    assert [round(weights(planned[place])) for place in ("RPC0", "RPC1", "CPU")] == [14, 8, 36]


@pytest.mark.slow
def test_a_model_of_real_size_is_planned_for_a_small_card(workers, tmp_path):
    sizes = Sizes(48, 2048, 32, 4, 128, 768, longest=262_144, vocabulary=151_936, experts=128, experts_used=8)
    planned = plan("-m", write_hollow(tmp_path / "30b-a3b.gguf", sizes), *workers(8 * GIB))
    assert planned["pool"] == "32768 tokens for 8 slots"
    assert "pool 3.00 GiB" in planned["RPC0"]
    assert planned["CPU"].startswith("the experts of 38 layers")


def test_what_cannot_fit_is_one_error(workers, moe):
    done = slotwise("plan", "-m", moe, *workers(32 * MIB), "-ot", "exps=RPC0")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(
        r"slotwise: moe.gguf does not fit: .* RPC0 needs .* 32 MiB free; .*put less on it with -ot.*\n", done.stderr
    )


def test_a_habitual_ngl_99_is_fitted_with_a_warning(workers, moe):
    done = slotwise("plan", "-m", moe, *workers(32 * MIB), "-ngl", 99)
    assert "CPU: the experts of 4 layers" in done.stdout
    assert "-ngl asks for 7 layers, which do not fit, so RAM keeps the experts of 4 layers" in done.stderr


def test_a_device_that_does_not_report_its_memory_is_used_only_by_name(workers, moe):
    silent_and_small = workers(0, 32 * MIB)
    done = slotwise("plan", "-m", moe, *silent_and_small)
    assert re.findall(r"(RPC\d): (\d) layers", done.stdout) == [("RPC1", "7")]
    assert "RPC0 is not used, because it does not say how much memory it has; -dev RPC0,RPC1 uses it" in done.stderr
    assert plan("-m", moe, *silent_and_small, "-dev", "RPC0")["RPC0"].startswith("7 layers")


def test_devices_are_listed(workers):
    flag, address = workers(64 * MIB)
    assert f"  RPC0: {address} (64 MiB, 64 MiB free)\n" in slotwise("--list-devices", flag, address).stdout
