"""Makes a decode take an engine 10 ms by its own clock, and a guess 1 ms, so that drafts do not depend on the machine.

Python imports this at start-up when its folder is on PYTHONPATH. DECODE_SECONDS really slows each decode, so that
requests overlap. A request whose seed is UNDRAFTED_SEED gets no drafts.
"""

import itertools
import os
import sys
import time
from types import SimpleNamespace

if "actors.engine" in sys.orig_argv:
    from actors.engine import runner, slot
    from runtime.scheduling import batching, drafts, plan
    from runtime.speculation import block, draft_model, head
    from runtime.speculation.drafting import NO_DRAFT

    runner.time = SimpleNamespace(perf_counter=itertools.count(step=0.01).__next__)
    # By that clock a decode of several passes takes no longer. They are the hardest to get exact, so they should run.
    drafts.passes = plan.passes = lambda held, sizes: [(sum(sizes), batching.attended(held, sizes))]
    for guesser in (block, draft_model, head):
        guesser.time = SimpleNamespace(perf_counter=itertools.count(step=0.001).__next__)
    if seconds := float(os.environ.get("DECODE_SECONDS", 0)):
        finish = runner.ModelRunner.finish
        runner.ModelRunner.finish = lambda self, batch: time.sleep(seconds) or finish(self, batch)
    if seed := int(os.environ.get("UNDRAFTED_SEED", 0)):
        propose = slot.Slot._propose
        slot.Slot._propose = lambda self, generation, drafter: (
            (NO_DRAFT, 0) if generation.job.params.seed == seed else propose(self, generation, drafter)
        )
