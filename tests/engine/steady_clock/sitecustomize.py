"""Makes a decode take an engine 10 ms by its own clock, and a guess 1 ms, so that drafts do not depend on the machine.

Python imports this at start-up when its folder is on PYTHONPATH.
"""

import itertools
import sys
from types import SimpleNamespace

if "actors.engine" in sys.orig_argv:
    from actors.engine import model_drafts, runner

    runner.time = SimpleNamespace(perf_counter=itertools.count(step=0.01).__next__)
    model_drafts.time = SimpleNamespace(perf_counter=itertools.count(step=0.001).__next__)
