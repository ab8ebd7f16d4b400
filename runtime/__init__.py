"""Plain functions and classes: no event loop and no HTTP."""

__version__ = "0.1.0"
