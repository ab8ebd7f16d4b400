"""Makes an engine log libllama's thread counts whenever it sets them. Python imports this from PYTHONPATH."""

import sys

if "actors.engine" in sys.orig_argv:
    from runtime.llama.context import Context

    limit_threads = Context.limit_threads

    def logged(context, most):
        limit_threads(context, most)
        print("threads now", *context.threads, file=sys.stderr, flush=True)

    Context.limit_threads = logged
