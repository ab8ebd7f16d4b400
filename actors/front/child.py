"""`python -m actors.front.child PACKAGE` runs that package as `python -m` would, but imports it a third sooner.

Imports are most of a child's start, and so of the pause after a crash.
"""

import gc
import importlib
import runpy
import sys

if __name__ == "__main__":
    package = sys.argv[1]
    # structlog imports rich wherever it is installed, for tracebacks that it is never asked to draw.
    sys.modules["rich"] = None  # type: ignore[assignment]
    # Imports make many objects and no garbage.
    gc.disable()
    del sys.modules[importlib.import_module(f"{package}.__main__").__name__]
    gc.freeze()
    gc.enable()
    runpy.run_module(package, run_name="__main__", alter_sys=True)
