"""The cache without a server, so that its own counts can be held against libllama's and against a recount."""

import math
import random
import threading

import pytest

from runtime.cache.admission import Admission, WaitCause
from runtime.cache.archive import Archive
from runtime.cache.budgets import DiskBudget
from runtime.cache.disk import DiskFolder
from runtime.cache.disk_tier import DiskTier
from runtime.cache.entry import PrefixKey
from runtime.cache.files import Provenance
from runtime.cache.pool import Pool
from runtime.cache.segments import BLOCK
from runtime.cache.sequence import KvSequence
from runtime.cache.store import SegmentStore
from runtime.llama.batch import TokenRun
from runtime.llama.context import Context
from runtime.llama.context_params import ContextShape
from runtime.llama.model import Model
from runtime.settings.engine import EngineSettings
from tests.support.echo import ARCHITECTURES
from tests.support.jobs import make_job
from tests.support.server import PATIENCE, wait_for

SLOTS, CELLS, RAM, CELL = 4, 1024, 600_000, 256


def open_pool(path, folder, *, ram=RAM, cells=CELLS, seconds=math.inf):
    settings = EngineSettings()
    context = Context(Model(path, settings), settings, ContextShape(cells, SLOTS + 1, cells, cells, 0, 1, spare=True))
    disk = None
    if folder:
        files = DiskFolder(folder, DiskBudget(1, 2 * RAM), Provenance("echo", ""), "echo")
        disk = DiskTier(files, PATIENCE, lambda: None)
    store = SegmentStore(ram, disk, CELL, cells)
    archive = Archive(context, store, cell_bytes=CELL, max_checkpoints=3, seconds=seconds, wake=lambda: None)
    sequences = [KvSequence(context, id) for id in range(SLOTS)]
    return Pool(context, archive, sequences, lambda id, move: sequences[id].apply(move))


def evaluate(pool, sequence, tokens):
    """Return where the cached tokens came from, and how often the allocation had to wait."""
    job, admission, waits = make_job(tokens), Admission(pool, lambda tokens, depth: 0.0), []
    allocation = admission.open(sequence, job, PrefixKey.of(job, job.prompt[:-4]))
    while isinstance(outcome := admission.meet(allocation), WaitCause):
        pool.store.poll()
        waits.append(outcome)
    for end in sorted(mark for mark in {*allocation.marks, len(tokens)} if mark > len(sequence)):
        run = TokenRun(sequence.id, len(sequence), tokens[len(sequence) : end])
        while not pool.context.decode([run]):
            pool.trim(pool.next_victim(), urgent=True)
        sequence.extend(run.tokens)
        pool.archive.checkpoint(sequence)
    admission.release(allocation)
    pool.retire(sequence, keep=True)
    pool.store.wait_for_disk()
    return outcome, waits


def takes(context, cells):
    """Whether libllama has this many free cells, tried on a sequence that the pool does not use."""
    fits = context.decode([TokenRun(SLOTS, 0, [65] * cells)])
    context.remove(SLOTS)
    return fits


def text(seed, count):
    return random.Random(seed).choices(range(65, 91), k=count)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_cells_and_bytes_are_counted_exactly(echo_models, tmp_path, arch):
    pool = open_pool(echo_models[arch], tmp_path)
    store, rng, said, most_shared = pool.store, random.Random(5), [[]], 0
    for _ in range(120):
        base = rng.choice(said[-8:])
        tokens = base[: rng.choice([400, rng.randint(0, 400)])] + text(rng.random(), rng.randint(2, 200))
        said.append(tokens)
        evaluate(pool, rng.choice(pool.sequences), tokens)

        free = CELLS - pool.cells_used()
        most_shared = max(most_shared, sum(map(len, pool.sequences)) - pool.cells_used())
        assert not takes(pool.context, free + 1)
        # A window's copies fill a pool of their own first.
        assert not free or arch == "gemma3" or takes(pool.context, free)
        held = [segment for segment in store.tree.named.values() if segment.blob is not None]
        assert sum(segment.blob.size for segment in held) <= sum(s.size for s in held) == store.ram.bytes <= RAM
        assert set(store.tree.named.values()) == {*store.ram, *store.disk}
        files = list(tmp_path.glob("*/*.kv"))
        assert {file.stem for file in files} == {segment.name.hex() for segment in store.disk}
        assert sum(file.stat().st_size for file in files) <= store.disk.bytes <= 2 * RAM
    assert most_shared > 300


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_turn_copies_only_what_it_added(echo_models, tmp_path, arch):
    pool = open_pool(echo_models[arch], tmp_path, ram=math.inf, cells=4096)
    sequence, history = pool.sequences[0], text(0, 3000)
    evaluate(pool, sequence, history)
    pool.evict(sequence)
    report, _ = evaluate(pool, sequence, history + text(1, 100))
    before, state = pool.archive.copied_bytes, sequence.state()
    pool.evict(sequence)
    assert report.ram == 3000
    assert (
        100 * CELL
        < pool.archive.copied_bytes - before
        < (100 + BLOCK) * CELL * 1.1 + (0 if state is None else state.size)
    )


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_restore_takes_only_what_the_pool_lacks_and_goes_a_segment_at_a_time(echo_models, tmp_path, arch):
    pool = open_pool(echo_models[arch], tmp_path, ram=math.inf, cells=4096, seconds=0)
    first, second, trunk = *pool.sequences[:2], text(0, 10 * BLOCK)
    evaluate(pool, first, chat := trunk + text(1, 4 * BLOCK))
    tries = 1
    while not pool.evict(first):
        tries += 1
    evaluate(pool, second, trunk + text(2, 100))
    report, waits = evaluate(pool, first, [*chat, 65])
    assert (report.shared, report.ram) == (10 * BLOCK, 4 * BLOCK)
    assert (tries, waits.count(WaitCause.LOADING)) == (14, 3 + (arch != "llama"))


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_sequence_gives_up_only_the_cells_that_are_needed(echo_models, tmp_path, arch):
    pool = open_pool(echo_models[arch], tmp_path, ram=math.inf)
    first, second = pool.sequences[:2]
    evaluate(pool, first, chat := text(0, 6 * BLOCK))
    evaluate(pool, second, text(1, 3 * BLOCK + 50))
    assert len(first) == 4 * BLOCK
    report, _ = evaluate(pool, first, [*chat, 65])
    assert (report.own, report.ram, len(second)) == (4 * BLOCK, 2 * BLOCK, BLOCK)


def test_the_pool_and_ram_hold_as_much_as_one_memory_of_their_size(echo_models):
    """Three chats take turns. RAM holds fewer than two of them, and the pool one."""
    pool = open_pool(echo_models["llama"], None, ram=12.5 * BLOCK * 280)
    chats = [text(seed, 6 * BLOCK) for seed in range(3)]
    for turn in range(4):
        for sequence, chat in zip(pool.sequences, chats, strict=False):
            report, _ = evaluate(pool, sequence, chat + [65] * turn)
            assert report.tokens == (len(chat) + turn - 1 if turn else 0)


def test_a_branch_that_its_conversation_has_left_goes_before_an_older_conversation(echo_models):
    pool = open_pool(echo_models["llama"], None, ram=6.5 * BLOCK * 280)
    older, start = text(0, 5 * BLOCK), text(1, 2 * BLOCK)
    for sequence, tokens in zip(pool.sequences, (older, *(start + text(n, 4 * BLOCK) for n in (2, 3))), strict=False):
        evaluate(pool, sequence, tokens)
    assert evaluate(pool, pool.sequences[0], [*older, 65])[0].tokens == len(older)


@pytest.mark.parametrize("ram", [math.inf, 0])
def test_idle_cells_that_cost_time_leave_only_while_another_job_runs_and_only_for_a_tier(echo_models, ram):
    pool = open_pool(echo_models["llama"], None, ram=ram)
    pool.context.pays_for_idle_cells = True
    chat, other = pool.sequences[:2]
    evaluate(pool, chat, text(0, 300))
    pool.back_up()
    assert (len(chat), pool.archive.copied_bytes) == (300, 0)
    pool.running.add(other)
    pool.back_up()
    assert len(chat) == (0 if ram else 300)


def test_a_listing_does_not_bring_back_a_segment_that_was_deleted_while_it_ran(echo_model, tmp_path, monkeypatch):
    pool = open_pool(echo_model, tmp_path)
    store, disk = pool.store, pool.store.disk
    evaluate(pool, sequence := pool.sequences[0], text("listed", BLOCK + 1))
    written, listed, scan = threading.Event(), threading.Event(), DiskFolder.scan

    def late_scan(*arguments):
        written.wait(PATIENCE)
        listing = scan(*arguments)
        listed.set()
        return listing

    monkeypatch.setattr(DiskFolder, "scan", late_scan)
    wait_for(disk.look)
    pool.evict(sequence, urgent=True)
    store.write_soon(segments := list(store.ram))
    wait_for(lambda: list(tmp_path.glob("*/*.kv")))
    written.set()
    assert listed.wait(PATIENCE)
    store.forget(segments)
    store.wait_for_disk()
    assert (len(disk), list(tmp_path.glob("*/*.kv"))) == (0, [])
