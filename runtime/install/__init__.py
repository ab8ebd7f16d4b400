"""What `make engine` runs: it installs the engine, llama-cpp-python, for this machine's hardware.

It runs in an empty environment, so it uses only the standard library and pip.
"""
