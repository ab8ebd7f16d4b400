"""Jobs that wait for cells or for each other, on the real scheduler and cache with no server."""

import math
from array import array

from actors.engine.scheduler import Scheduler
from actors.engine.slot import SlotConfig
from actors.protocol import Shutdown, Submit
from runtime.cache.admission import Admission, WaitCause
from runtime.cache.entry import PrefixKey
from runtime.cache.files import Provenance
from runtime.cache.segments import BLOCK
from runtime.cache.sequence import Adopt
from runtime.request.events import CacheReport, Finish
from runtime.request.job import Sender, Share
from runtime.request.params import SamplingParams
from runtime.scheduling.schedule import schedule
from runtime.scheduling.state import CPU, BatchLimits, JobState
from runtime.settings.engine import EngineSettings
from tests.cache.test_ledger import CELLS, SLOTS, evaluate, open_pool, text
from tests.engine.test_schedule import engine, job
from tests.support.jobs import make_job


class Engine:
    """The scheduler's mailbox. It runs a script, which yields the commands for each step."""

    def __init__(self, pool, n_slots=SLOTS, n_ctx=CELLS):
        self.ended = []
        config = SlotConfig(context=pool.context, n_ctx=n_ctx, context_shift=True, forced_max=1, draft_max=0,
                            matchers=None, sampling=None, setup=None)  # fmt: skip
        limits = BatchLimits(device=CPU, n_batch=CELLS, n_ubatch=CELLS, n_outputs=CELLS, pause=1.0)
        self.scheduler = Scheduler(self, self.hear, n_slots=n_slots, config=config, limits=limits, archive=pool.archive,
                                   provenance=Provenance("echo", ""), settings=EngineSettings())  # fmt: skip

    def run(self, script):
        self.script = script
        self.scheduler.run()
        return self.scheduler.snapshot()

    def take(self, seconds):
        return next(self.script, [Shutdown()])

    def wake(self):
        pass

    def hear(self, update):
        self.ended += [id for id, events in update.events.items() if isinstance(events[-1], Finish)]


def request(id, prompt, reply=-1, **share):
    params = SamplingParams(temperature=0, ignore_eos=True, n_predict=reply)
    return [Submit(((id, make_job(text(id, prompt), params, share=Share(**share))),))]


def steps(count):
    return [[]] * count


def test_no_more_replies_are_parked_than_a_newcomer_needs(echo_models, tmp_path):
    server = Engine(open_pool(echo_models["llama"], tmp_path))
    script = [*(request(id, 250) for id in range(3)), *steps(30), request(3, 300, 2, priority=-1), *steps(30)]
    assert (server.run(iter(script)).parkings, server.ended) == (1, [3])


def test_a_reply_that_was_set_aside_can_be_again_after_its_context_has_shifted(echo_models, tmp_path):
    server = Engine(open_pool(echo_models["llama"], tmp_path), n_slots=1, n_ctx=256)
    script = [request(0, 220), *steps(20), request(1, 9, 2, priority=-1), *steps(70), request(2, 9, 2, priority=-1)]
    server.run(iter(script + steps(30)))
    assert server.ended == [1, 2]


def test_a_crowded_pool_in_which_nothing_runs_lets_a_job_in():
    """The last that ran may have been a restore that was interrupted."""
    active = [job(0, JobState.ALLOCATING), job(1, JobState.PARKED)]
    assert list(schedule(engine(active, crowded=True)).admit) == active


def test_a_job_and_the_interrupted_restore_that_it_waited_for_both_go_on(echo_models, tmp_path):
    pool = open_pool(echo_models["llama"], tmp_path, ram=math.inf, seconds=0)
    evaluate(pool, pool.sequences[0], tokens := text(0, 3 * BLOCK))
    pool.evict(pool.sequences[0], urgent=True)
    admission, chat = Admission(pool, lambda tokens, depth: 0.0), make_job([*tokens, 65])
    first, second = (admission.open(s, chat, PrefixKey.of(chat, chat.prompt[:-4])) for s in pool.sequences[:2])
    assert [admission.meet(second), admission.meet(first)] == [WaitCause.LOADING, WaitCause.LEADER]
    pool.store.forget(list(pool.store.ram))
    assert admission.meet(second) == CacheReport(ram=BLOCK)
    admission.release(second)
    assert admission.meet(first) == CacheReport(shared=BLOCK)


def store_turn(pool, tokens, anchor):
    evaluate(pool, sequence := pool.sequences[0], tokens)
    sequence.apply(Adopt(PrefixKey("", b"", anchor=anchor, sender=Sender())))
    pool.evict(sequence, urgent=True)
    pool.write_out()


def test_a_conversation_on_disk_is_not_taken_for_the_dropped_reply_of_one_that_began_alike(echo_models, tmp_path):
    pool, opening = open_pool(echo_models["llama"], tmp_path), text(0, 100)
    store_turn(pool, chat := opening + text(1, 100), 100)
    store_turn(pool, chat := chat + text(2, 400), 550)
    pool = open_pool(echo_models["llama"], tmp_path)
    store_turn(pool, opening + text(3, 200), 250)
    assert pool.store.cover(pool.path(PrefixKey("", array("i", chat).tobytes())), 0).end == len(chat)


def test_while_the_disk_hangs_what_only_it_holds_is_kept_in_ram(echo_models, tmp_path):
    store_turn(open_pool(echo_models["llama"], tmp_path), chat := text(0, 300), 299)
    pool = open_pool(echo_models["llama"], tmp_path)
    pool.store.disk.stalled = True
    for expected in (0, 299):
        assert evaluate(pool, pool.sequences[0], chat)[0].ram == expected
        pool.evict(pool.sequences[0], urgent=True)
