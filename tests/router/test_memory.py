"""Models that make way for each other by memory."""

import math
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from runtime.placement.eviction import (
    Demand,
    Resident,
    allowance_beside,
    choose_evictions,
    has_room,
    memory_held,
    memory_needed,
    serve_queue,
    with_freed,
)
from runtime.placement.plan import HOST, DeviceMemory, TargetMachine
from tests.devices import paced
from tests.placement.machines import GIB, MACHINES, planned
from tests.router.editing import PROMPT, edited, reciting
from tests.router.support import statuses, wait_until
from tests.support.recital import recite
from tests.support.server import wait_for


def on_card(size, last_used=0, **facts):
    return Resident({"CUDA0": size}, last_used, **facts)


@pytest.mark.parametrize(
    ("residents", "allowed", "evicted"),
    [
        ({"a": on_card(8), "b": on_card(8)}, 16, ""),
        ({"a": on_card(8, 2), "b": on_card(8, 1), "c": on_card(8, 3)}, 16, "b"),
        ({"a": on_card(8, 2), "b": on_card(8, 1), "c": on_card(8, 3)}, 15, "ba"),
        ({"a": on_card(8, 1, busy=True), "b": on_card(8, 2)}, 8, "b"),
        ({"a": on_card(8, 1, busy=True), "b": on_card(8, 2, busy=True, yielding=True)}, 8, "b"),
        ({"a": on_card(1, 1), "b": on_card(20, 2)}, 4, "b"),
        ({"a": on_card(8, 1, evictable=False), "b": on_card(8, 2)}, -1, "b"),
        ({"a": on_card(8, 1), "b": on_card(8, 2, leaving=True)}, 8, ""),
        ({"a": Resident({"CUDA1": 20}, 1), "b": on_card(8, 2)}, -1, "b"),
    ],
)
def test_idle_models_go_first_and_only_those_whose_memory_is_needed(residents, allowed, evicted):
    assert choose_evictions(residents, math.inf, {"CUDA0": allowed}) == list(evicted)


def test_a_model_that_goes_for_memory_frees_a_place_too():
    residents = {"a": on_card(1, 1), "b": on_card(20, 2), "c": on_card(1, 3)}
    assert choose_evictions(residents, 2, {"CUDA0": 4}) == ["b"]
    assert choose_evictions(residents, 1, {"CUDA0": 4}) == ["b", "a"]


def test_a_load_waits_for_memory_that_will_come_free_and_for_no_other():
    assert not has_room([on_card(8, evictable=False, leaving=True)], {"CUDA0": 4})
    assert has_room([on_card(8, evictable=False)], {"CUDA0": 4})


@pytest.mark.parametrize(
    ("allowed", "displaced", "evictions", "loads"),
    [
        (10, "", {"busy": "large"}, "small"),
        (8, "", {"busy": "large", "idle": "small"}, None),
        (4, "", {"busy": "large"}, None),
        (10, "small", {"busy": "large"}, None),
        (8, "small", {"busy": "large"}, None),
    ],
)
def test_a_model_passes_one_that_waits_unless_it_had_to_go_for_that(allowed, displaced, evictions, loads):
    residents = {"busy": on_card(8, busy=True), "idle": on_card(2)}
    queue = {"large": Demand({"CUDA0": 4}, [displaced]), "small": Demand({"CUDA0": allowed})}
    assert serve_queue(residents, queue) == (evictions, loads)


def test_the_model_that_has_waited_longest_loads_first_once_it_has_room():
    queue = {"large": Demand({"CUDA0": 4}), "small": Demand({"CUDA0": 10})}
    assert serve_queue({"idle": on_card(2)}, queue) == ({}, "large")


def allowance(model, card, held):
    """As the sizer works it out, on a card of which other models hold so much."""
    machine = MACHINES[card].without(held)
    plan, _ = planned(model, with_freed(machine, held), models_at_once=1 << 30)
    return allowance_beside(memory_needed(plan, None), machine, held, MACHINES[card].ram, None)


def test_two_models_of_8b_share_a_24_gb_card_and_a_third_has_one_go():
    one = memory_held(planned("llama-8b", MACHINES["24 GB"], models_at_once=3)[0])["CUDA0"]
    assert one <= allowance("llama-8b", "24 GB", {"CUDA0": one})["CUDA0"] < 2 * one


def test_a_model_that_is_larger_than_the_card_leaves_a_small_one_alone():
    assert GIB < allowance("llama-70b", "24 GB", {"CUDA0": GIB})["CUDA0"] < 4 * GIB


def test_mapped_weights_are_not_taken_for_free_ram():
    machine = TargetMachine(ram=30 * GIB)
    assert allowance_beside({HOST: 20 * GIB}, machine, {HOST: 20 * GIB}, 32 * GIB, None) == {HOST: 11 * GIB}


def test_cards_that_split_every_layer_are_counted_each():
    machine = TargetMachine(ram=GIB, devices=(DeviceMemory("CUDA0+CUDA1", 20, 48),))
    assert allowance_beside({"CUDA0": 15, "CUDA1": 15}, machine, {"CUDA0": 14}, GIB, 1) == {"CUDA0": 8, "CUDA1": -6}


def tables(folder, echo_model, *names):
    for name in names:
        os.link(echo_model, folder / f"{name}.gguf")
    return "".join(f"[models.{name}]\nmodel = '{name}.gguf'\n" for name in names)


def loaded(server):
    return {name for name, status in statuses(server).items() if status == "loaded"}


def test_a_pinned_model_stays_when_no_two_others_fit_together(tmp_path, echo_model):
    text = "ctx-size = 2048\nmodels-memory-margin = 1000000000\n" + tables(tmp_path, echo_model, "a", "b", "embed")
    with edited(tmp_path, text + "pinned = true\nload-on-startup = true\nsleep-idle-seconds = 0") as config:
        server = config.server
        wait_until(server, embed="loaded")
        recite(server, PROMPT, model="a")
        assert loaded(server) == {"embed", "a"}
        recite(server, PROMPT, model="b")
        assert loaded(server) == {"embed", "b"}
        assert "making way model=a cause='b needs memory'" in server.log()


@pytest.fixture
def card_for_two(tmp_path, echo_model):
    """The models a, b and c, and a device that holds any two. `large` fits beside none of them."""
    text = "ctx-size = 32768\nparallel = 1\ncontext-shift = true\nfit-target = 1\n"
    with paced.unpaced(tmp_path) as env:
        env |= {"PYTHONPATH": str(Path(__file__).with_name("shared_card")), "CARD_HOLDINGS": str(tmp_path / "held")}
        with edited(tmp_path, text + f"model = '{echo_model}'", env=env | {"CARD_BYTES": str(GIB)}) as alone:
            size = alone.server.get("/api/ps")["models"][0]["size_vram"]
        env["CARD_BYTES"] = str(size * 5 // 2 + (1 << 20))
        text += tables(tmp_path, echo_model, "a", "b", "c", "large") + "ctx-size = 65536\n"
        with edited(tmp_path, "models-max = 0\n" + text, env=env) as config:
            yield config.server
            assert not re.search(r"placement.*CPU='\d+ layer", config.server.log())


@pytest.mark.slow
def test_the_least_recently_used_model_makes_way_on_a_card(card_for_two):
    server = card_for_two
    for name, expected in ("a", "a"), ("b", "ab"), ("a", "ab"), ("c", "ac"):
        recite(server, PROMPT, model=name)
        assert loaded(server) == set(expected)
    with reciting(server, "a"):
        recite(server, PROMPT, model="c")
        recite(server, PROMPT, model="b")
        assert loaded(server) == {"a", "b"}


@pytest.mark.slow
def test_models_that_are_wanted_together_do_not_count_on_the_same_memory(card_for_two):
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda name: recite(card_for_two, PROMPT, model=name), "abc"))
    assert len(loaded(card_for_two)) == 2


@pytest.mark.slow
def test_busy_models_make_way_when_their_replies_end_and_not_for_a_request_that_left(card_for_two):
    server = card_for_two

    def chosen():
        return re.findall(r"making way model=(\w)", server.log())

    with ThreadPoolExecutor(1) as threads, server.stream("/completion", prompt=PROMPT, model="b") as second:
        next(second)
        with server.stream("/completion", prompt=PROMPT, model="a") as first:
            next(first)
            body = {"model": "c", "prompt": PROMPT}
            leaving = threads.submit(server.http.post, "/completion", json=body, headers={"X-Request-Id": "leaves"})
            [yielding] = wait_for(chosen, "a model to yield")
            server.http.delete("/requests/leaves")
            assert leaving.result().status_code == 499
            wait_until(server, c="unloaded")
            assert (loaded(server), yielding) == ({"a", "b"}, "b")
            waiting = threads.submit(recite, server, PROMPT, model="c")
            wait_for(lambda: len(chosen()) == 2, "a model to yield")
        waiting.result()
        assert loaded(server) == {"b", "c"}
        assert "error" not in next(second)


@pytest.mark.slow
def test_a_model_that_fits_passes_one_that_waits_for_memory_but_only_once(card_for_two):
    server = card_for_two
    with ThreadPoolExecutor(2) as threads:
        with server.stream("/completion", prompt=PROMPT, model="a") as busy:
            next(busy)
            waiting = threads.submit(recite, server, PROMPT, model="large")
            wait_for(lambda: "making way model=a" in server.log(), "a to yield")
            recite(server, PROMPT, model="b")
            wait_until(server, b="unloaded")
            again = threads.submit(recite, server, PROMPT, model="b")
            wait_until(server, b="loading")
            assert not waiting.done()
        waiting.result()
        again.result()
    assert re.findall(r"making way model=(\w+)", server.log()) == ["a", "b", "large"]
