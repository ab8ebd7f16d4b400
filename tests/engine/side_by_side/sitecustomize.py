"""Makes a sampler that sorts the whole vocabulary wait for a second one. Python imports this from PYTHONPATH."""

import sys
import threading

if "actors.engine" in sys.orig_argv:
    from runtime.generation.sampler import Sampler

    choose, both = Sampler.choose, threading.Barrier(2, timeout=30)

    def paired(sampler, logits):
        both.wait()
        return choose(sampler, logits)

    Sampler.choose = paired
