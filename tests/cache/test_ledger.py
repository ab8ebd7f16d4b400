"""The cache without a server, so that its own counts can be held against libllama's and against a recount."""

import random
from array import array
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from filelock import FileLock, Timeout

from runtime.cache.admission import Admission, Wait
from runtime.cache.disk import DiskFolder
from runtime.cache.disk_thread import DiskThread
from runtime.cache.entry import Entry, PrefixKey
from runtime.cache.files import Provenance
from runtime.cache.pool import Pool
from runtime.cache.sequence import KvSequence
from runtime.cache.store import Store
from runtime.llama.batch import Run
from runtime.llama.context import Context
from runtime.llama.context_params import Shape
from runtime.llama.model import Model
from runtime.settings.engine import EngineSettings
from tests.support.echo import ARCHITECTURES
from tests.support.jobs import make_job
from tests.support.server import PATIENCE

SLOTS, CELLS, RAM = 4, 1024, 600_000


def disk_thread():
    return DiskThread(PATIENCE, lambda: None)


def evaluate(context, pool, admission, sequence, tokens):
    job = make_job(tokens)
    allocation = admission.open(sequence, job, PrefixKey.of(job, job.prompt[:-4]))
    while isinstance(admission.meet(allocation), Wait):
        pool.store.poll()
    for end in sorted(mark for mark in {*allocation.marks, len(tokens)} if mark > len(sequence)):
        run = Run(sequence.id, len(sequence), tokens[len(sequence) : end])
        while not context.decode([run]):
            pool.evict(pool.next_victim(), urgent=True)
        sequence.extend(run.tokens)
        pool.checkpoint(sequence)
    admission.note_decoded()
    admission.release(allocation)
    pool.store.wait_for_disk()


def takes(context, cells):
    """Whether libllama has this many free cells, tried on a sequence that the pool does not use."""
    fits = context.decode([Run(SLOTS, 0, [65] * cells)])
    context.remove(SLOTS)
    return fits


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_cells_and_bytes_are_counted_exactly(echo_models, tmp_path, arch):
    settings = EngineSettings()
    context = Context(Model(echo_models[arch], settings), settings, Shape(CELLS, SLOTS + 1, CELLS, CELLS, 0, 1))
    store = Store(context.memory, RAM, DiskFolder(tmp_path, 2 * RAM, Provenance("echo", arch)), disk_thread())
    sequences = [KvSequence(context, id) for id in range(SLOTS)]
    pool = Pool(context, store, sequences, lambda id, move: sequences[id].apply(move), 3)
    admission = Admission(pool, lambda tokens, depth: 0.0)
    rng, said, most_shared = random.Random(5), [[]], 0
    for _ in range(120):
        base = rng.choice(said[-8:])
        tokens = base[: rng.choice([400, rng.randint(0, 400)])] + rng.choices(range(65, 91), k=rng.randint(2, 200))
        said.append(tokens)
        evaluate(context, pool, admission, rng.choice(pool.sequences), tokens)

        free = CELLS - pool.cells_used()
        most_shared = max(most_shared, sum(map(len, pool.sequences)) - pool.cells_used())
        assert not takes(context, free + 1)
        # A window's copies fill a pool of their own first.
        assert not free or arch == "gemma3" or takes(context, free)
        entries = store._in_ram.values()
        checkpoints = {checkpoint for holder in [*entries, *pool.sequences] for checkpoint in holder.checkpoints}
        held = sum(entry.state.size + len(entry.key.tokens) for entry in entries)
        assert store.ram_bytes == held + sum(checkpoint.state.size for checkpoint in checkpoints) <= RAM
        store._thread.submit(int).result()
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 2 * RAM
    assert most_shared > 300
    context.close()


def test_entries_that_do_not_fit_the_disk_together_are_written_once(tmp_path):
    folder = mock.Mock(wraps=DiskFolder(tmp_path, 2048_000, Provenance("echo", "")), budget=2048_000)
    store = Store("attention", 8192_000, folder, disk_thread())
    for i in range(10):
        assert store.reserve(800_400, urgent=False)
        store.put(Entry(PrefixKey("", bytes([i]) * 400), np.zeros(800_000, np.uint8)))
        store.wait_for_disk()
    assert folder.write.call_count == 3


def test_a_shutdown_counts_the_folder_once_however_many_entries_it_writes(tmp_path):
    store = Store("attention", 10**9, DiskFolder(tmp_path, 10**9, Provenance("echo", "")), disk_thread())
    for token in range(300):
        store.put(filler(token))
    with mock.patch.object(Path, "stat", autospec=True, side_effect=Path.stat) as stat:
        store.flush()
    assert len(list(tmp_path.glob("*.kv"))) == 300
    assert stat.call_count < 300


def filler(token):
    return Entry(PrefixKey("", array("i", [token] * 100).tobytes()), np.zeros(6000, np.uint8))


def test_a_file_that_is_evicted_while_it_is_being_restored_stops_counting(tmp_path):
    store = Store("attention", 0, DiskFolder(tmp_path, 10_000, Provenance("echo", "llama")), disk_thread())
    store.put(filler(1))
    store.wait_for_disk()
    match, _ = store.lookup(filler(1).key)
    assert store.fetch(match.stored).result().key == filler(1).key

    store.put(filler(2))
    store.wait_for_disk()
    assert store.disk_bytes == sum(file.stat().st_size for file in tmp_path.iterdir()) <= 10_000
    assert store.lookup(filler(1).key)[0] is None


def test_no_file_changes_its_name_while_another_server_counts_the_folder(tmp_path, monkeypatch):
    folder, locked = DiskFolder(tmp_path, 10_000, Provenance("echo", "llama")), []
    name, rename = folder.write([filler(1)])[0].name, Path.rename

    def watched(path, target):
        try:
            with FileLock(tmp_path / "lock", timeout=0):
                locked.append(False)
        except Timeout:
            locked.append(True)
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", watched)
    assert folder.read(name)
    folder.end_isolation(name)
    assert locked == [True, True]
