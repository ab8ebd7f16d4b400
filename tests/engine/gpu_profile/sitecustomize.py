"""Makes an engine schedule as it would on a GPU. Python imports this at start-up when its folder is on PYTHONPATH."""

import sys

if "actors.engine" in sys.orig_argv:
    from runtime.scheduling import state

    state.CPU = state.GPU
