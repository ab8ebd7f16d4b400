"""Makes every decode take an engine 10 ms by its own clock, so that what it drafts does not depend on the machine.

Python imports this at start-up when its folder is on PYTHONPATH.
"""

import itertools
import sys
from types import SimpleNamespace

if "actors.engine" in sys.orig_argv:
    from actors.engine import runner

    runner.time = SimpleNamespace(perf_counter=itertools.count(step=0.01).__next__)
