"""The pure parts of the views."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from api.cli.screen import Screen
from api.dialects.native.objects import timings_json
from api.monitor.misses import explain_miss
from api.monitor.observer import RECENT_REQUESTS, ServerObserver
from api.monitor.pool import PoolSegment, segments
from api.monitor.requests import request_view
from api.monitor.views import EngineView, Frame, ModelView, SlotView, StoreView, Viewer
from runtime.errors import Fault
from runtime.request.events import CacheReport, Ending, Usage
from runtime.request.params import SamplingParams
from runtime.settings.schema import Settings
from runtime.status import Caller, RequestStatus, SlotStatus, Span


def status(job=1, user="", **fields):
    caller = Caller(id=f"request-{job}", route="/completion", dialect="native", user=user)
    return RequestStatus(job=job, model="m", caller=caller, params=SamplingParams(), stream=False, arrived=0, **fields)


def test_a_shared_prefix_is_one_segment_whatever_wrote_it():
    slots = [
        SlotStatus(id=0, spans=[Span(1, 0, 40), Span(2, 40, 150)]),
        SlotStatus(id=1, spans=[Span(1, 0, 40), Span(2, 40, 100), Span(3, 100, 120)]),
    ]
    assert segments(slots) == [PoolSegment(0, 100, [0, 1]), PoolSegment(100, 150, [0]), PoolSegment(100, 120, [1])]


@given(st.lists(st.lists(st.integers(0, 2), max_size=12), max_size=5))
def test_segments_count_each_cell_once_and_cover_each_slot(origins):
    slots = [
        SlotStatus(id=slot, spans=[Span(origin, at, at + 1) for at, origin in enumerate(row)])
        for slot, row in enumerate(origins)
    ]
    found = segments(slots)
    assert sum(part.end - part.start for part in found) == len({cell for row in origins for cell in enumerate(row)})
    for slot, row in enumerate(origins):
        held = [at for part in found if slot in part.slots for at in range(part.start, part.end)]
        assert held == list(range(len(row)))


@pytest.mark.parametrize(
    ("cache", "reason", "words"),
    [
        (CacheReport(), "cold", "nothing cached"),
        (CacheReport(own=90, diverged_at=90, diverged_message=2), "diverged", "token 90, in messages[2]"),
        (CacheReport(ram=64, diverged_at=100), "unusable", "up to token 100, but only 64"),
        (CacheReport(shared=87, diverged_at=90), "diverged", "token 90"),
    ],
)
def test_a_miss_names_its_cause(cache, reason, words):
    miss = explain_miss(cache, cache_prompt=True)
    assert miss.reason == reason
    assert words in miss.detail


def test_prefill_progress_counts_cached_tokens_but_its_speed_does_not():
    usage = Usage(prompt=1000, processed=600, cache=CacheReport(shared=400), prompt_ms=500)
    view = request_view(status(slot=0), SlotStatus(id=0, state="prefill", job=1, usage=usage), now=2)
    assert (view.state, view.progress, view.evaluated_tokens, view.prompt_per_second) == ("prefill", 0.6, 200, 400)


def test_what_a_slot_held_before_is_not_its_next_requests_progress():
    slot = SlotStatus(id=0, state="prefill", job=1, usage=Usage(prompt=1000), held=600)
    view = request_view(status(slot=0), slot, now=2)
    assert (view.progress, view.evaluated_tokens, view.miss) == (0, 0, None)


def test_a_reply_has_the_speed_that_its_client_is_told():
    usage = Usage(prompt=10, generated=3, generation_ms=100)
    view = request_view(status(slot=0, usage=usage, outcome=Ending.EOS), None, now=2)
    assert view.generated_per_second == timings_json(usage)["predicted_per_second"] == 20


def test_a_request_cancelled_in_the_queue_evaluated_nothing_and_missed_nothing():
    view = request_view(status(usage=Usage(prompt=1000), outcome=Fault.CANCELLED), None, now=3)
    assert (view.evaluated_tokens, view.miss, view.queue_ms) == (0, None, 3000)


def test_only_the_latest_requests_are_remembered_but_all_are_counted():
    observer = ServerObserver(Settings(cache_dir=""))
    total = RECENT_REQUESTS + 10
    for job in range(total):
        observer.finished(status(job, usage=Usage(generated=2), outcome=Ending.EOS))
    assert [request.job for request in observer.recent()] == list(range(total - 1, 9, -1))
    assert [request.job for request in observer.recent(since=total - 2)] == [total - 1, total - 2]
    assert observer.totals["m"].generated == 2 * total


def drawn(user, height):
    """The terminal view of 64 slots, of which the last is busy."""
    running = request_view(status(user=user, slot=63), SlotStatus(id=63, state="generating", job=1), now=1)
    slots = [SlotView(id=slot, state="idle", held_tokens=0, shared_tokens=0, request=None) for slot in range(63)]
    slots.append(SlotView(id=63, state="generating", held_tokens=9, shared_tokens=0, request=running))
    store = StoreView(0, 0, 0)
    facts = {"description": "", "devices": [], "n_ctx": 64, "cells": 64, "cells_used": 9, "restarts": 0}
    engine = EngineView(
        segments=[], ram=store, disk=store, shared_bytes=0, slots=slots, queued=20, encoder=None, **facts
    )
    counts = {"cached_tokens": 0, "evaluated_tokens": 0, "generated_tokens": 0, "waiting": 0}
    model = ModelView(name="m", state="loaded", engine=engine, **counts)
    ended = [request_view(status(job, outcome=Ending.EOS), None, now=1) for job in range(50)]
    screen, text = Screen("http://here"), io.StringIO()
    screen.take(
        Frame(time=1, viewer=Viewer("", admin=True), draining=False, models=[model], queued=ended[:20], ended=ended)
    )
    Console(file=text, width=80, color_system=None).print(screen.draw(height))
    return text.getvalue()


@pytest.mark.parametrize("height", [24, 50, 120])
def test_top_fits_the_terminal_and_keeps_the_busy_slots(height):
    text = drawn("somebody", height)
    assert len(text.splitlines()) <= height
    assert all(part in text for part in ("somebody", "1 of 20", "RECENT"))


def test_top_shows_a_clients_markup_and_escape_codes_as_text():
    assert "[red]?[2J" in drawn("[red]\x1b[2J", 24)
