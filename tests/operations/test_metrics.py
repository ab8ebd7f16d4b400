import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.operations.metrics_page import PAGE, current_page
from tests.support import echo
from tests.support.server import sse_events, wait_for


def scrape(server):
    """Each sample's value, under its name followed by its labels' values."""
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {" ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples}


def test_the_counters_agree_with_what_the_client_was_told(server):
    before = scrape(server)
    prompt = "metrics " * 40 + echo.cue("a reply of some length", 0)
    timings = [server.post("/completion", prompt=prompt, id_slot=0)["timings"] for _ in range(2)]
    after = scrape(server)
    grown = {name: value - before.get(name, 0) for name, value in after.items()}
    evaluated, cached, generated = (sum(t[name] for t in timings) for name in ("prompt_n", "cache_n", "predicted_n"))

    assert grown["llamacpp:prompt_tokens_total"] == evaluated
    assert grown["llamacpp:prompt_tokens_cached_total"] == cached
    assert grown["slotwise_cached_tokens_total own"] >= len(prompt) - 1
    assert grown["llamacpp:tokens_predicted_total"] == generated
    assert grown["slotwise_requests_total eos"] == 2
    assert grown["slotwise_queue_wait_seconds_count"] == grown["slotwise_time_to_first_token_seconds_count"] == 2
    assert 0 < grown["slotwise_time_between_tokens_seconds_count"] <= generated - 2
    assert grown["llamacpp:n_decode_total"] > 0
    assert len(prompt) < after["slotwise_pool_cells_used"] <= after["slotwise_pool_cells"]
    assert after["llamacpp:predicted_tokens_seconds"] > 0
    assert scrape(server)["llamacpp:predicted_tokens_seconds"] == 0


def test_the_gauges_count_running_and_waiting_requests(server, occupy):
    occupy(server, "one")
    occupy(server, "two")
    occupy(server, "three", state="queued")
    metrics = scrape(server)
    assert (metrics["llamacpp:requests_processing"], metrics["llamacpp:requests_deferred"]) == (2, 1)
    assert metrics["slotwise_slots idle"] == 0


@pytest.mark.restarts(1)
def test_an_engine_restart_is_counted_and_loses_no_totals(server):
    server.post("/completion", prompt=echo.cue("before", 0))
    before = scrape(server)
    server.engines()[0].kill()
    restarts = "slotwise_engine_restarts_total"
    wait_for(lambda: scrape(server).get(restarts) == before[restarts] + 1 and server.healthy(), "a restart")
    assert scrape(server)["llamacpp:tokens_predicted_total"] == before["llamacpp:tokens_predicted_total"] > 0


def test_the_manual_lists_exactly_the_metrics_that_exist(server):
    served = re.findall(r"^# TYPE (\S+)", server.http.get("/metrics").text, re.MULTILINE)
    manual = PAGE.read_text(encoding="utf-8")
    assert manual == current_page(), "run python -m tests.operations.metrics_page"
    assert set(re.findall(r"`((?:llamacpp:|slotwise_(?!key_|encoder_))\w+)", manual)) == set(served)


def test_a_models_totals_never_fall_while_replies_take_turns(server, occupy):
    occupy(server, "greedy-1", user="greedy")
    occupy(server, "greedy-2", user="greedy")

    def generated():
        with server.http.stream("GET", "/slots/live") as feed:
            return next(sse_events(feed.iter_lines()))["models"][0]["generated_tokens"]

    totals = [generated()]
    occupy(server, "modest", user="modest")
    totals += [generated() for _ in range(5)]
    assert totals == sorted(totals)
