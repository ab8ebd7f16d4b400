"""The `slotwise` command. Each subcommand imports what it needs, so that a mistake or --help answers at once."""

import gc
import os
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import structlog

from api.cli.arguments import HELP_FLAGS, load_settings, read_arguments, server_url
from runtime import __version__
from runtime.children.launch import launch_ahead, run_planner
from runtime.errors import StartupError
from runtime.settings.layers import suggestion
from runtime.settings.reference import flags_help
from runtime.settings.table import BY_NAME

_ABOUT_FLAGS = """\
The flags are llama-server's; `slotwise serve --help` lists them. Without NAME or URL, a command takes
the models and the address from the flags. Flags beat the environment, which beats the --config file."""

_log = structlog.get_logger()


class _Command(NamedTuple):
    """`run` gets the arguments after the command's name. With `own_help` those include --help and --version."""

    usage: str
    summary: str
    run: Callable[[Sequence[str]], int]
    own_help: bool = False


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if arguments is None else arguments)
    except StartupError as error:
        print("slotwise:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # As in `slotwise serve --help | head`. Python would report the closed pipe again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _run(arguments: Sequence[str]) -> int:
    name = arguments[0] if arguments else ""
    command = _COMMANDS.get(name)
    if command and command.own_help:
        return command.run(arguments[1:])
    if "--version" in arguments:
        print(f"slotwise {__version__}")
        return 0
    if HELP_FLAGS & set(arguments) or name == "help":
        flags = "\n" + flags_help(shutil.get_terminal_size().columns) if name in ("serve", "plan") else ""
        print(_usage() + flags, flush=True)
        return 0
    if name.startswith("-") and {"--list-devices", "--cache-list", "-cl"} & set(arguments):
        return _run(["serve", *arguments])
    if not command:
        *others, last = _COMMANDS
        hint = suggestion(name, _COMMANDS) or ", as in `slotwise serve -m model.gguf`"
        raise StartupError(f"the first argument must be {', '.join(others)} or {last}{hint}")
    return command.run(arguments[1:])


def _usage() -> str:
    forms = {f"slotwise {name} {command.usage}": command.summary for name, command in _COMMANDS.items()}
    width = max(map(len, forms))
    lines = [f"{form:{width}}  {summary}" for form, summary in forms.items()]
    return "usage: " + "\n       ".join([*lines, "slotwise --version"]) + "\n\n" + _ABOUT_FLAGS


def _serve(arguments: Sequence[str]) -> int:
    flags = read_arguments("serve", arguments).flags
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    loaded = load_settings(flags)
    if loaded.settings.model.engine.list_devices:
        return run_planner(loaded.settings)
    if loaded.settings.cache_list:
        return _list_cache()
    for origin, values in loaded.origins.items():
        _log.info("settings", origin=origin, **values)

    if not loaded.settings.several:
        launch_ahead()

    # Imports make many objects and no garbage.
    gc.disable()
    from api.server import serve

    gc.freeze()
    gc.enable()
    return serve(loaded.settings, loaded.again)


def _list_cache() -> int:
    from runtime.models.cached import cached_models

    print(f"number of models in cache: {len(names := cached_models())}")
    for number, name in enumerate(names, 1):
        print(f"{number:4}. {name}")
    return 0


def _plan(arguments: Sequence[str]) -> int:
    return run_planner(load_settings(read_arguments("plan", arguments).flags).settings)


def _pull(arguments: Sequence[str]) -> int:
    given = read_arguments("pull", arguments, words=1)
    for name in given.words:
        path = name.rsplit(":", 1)[0]
        local = os.path.exists(path) or name.lower().endswith(".gguf") or name.startswith((".", "/", "~"))
        given.flags.give(BY_NAME["model" if local else "hf_repo"], name, "pull")
    settings = load_settings(given.flags).settings

    from runtime.models.offers import offered_models
    from runtime.models.projectors import resolve_projector
    from runtime.models.resolve import resolve_model, with_draft

    for model in offered_models(settings).values():
        gguf = resolve_model(model.source, Path(settings.cache_dir), refresh=True)
        resolve_projector(model, gguf, settings, refresh=True)
        with_draft(model, Path(settings.cache_dir), refresh=True)
        print(gguf, flush=True)
    return 0


def _cache(arguments: Sequence[str]) -> int:
    from api.cli.cache import run_cache

    given = read_arguments("cache", arguments, words=1)
    # The model may be gone, or be named as the list shows it.
    model = given.flags.values.pop(BY_NAME["model"], None)
    return run_cache(load_settings(given.flags).settings.cache_dir, next(iter(given.words), None), model)


def _batch(arguments: Sequence[str]) -> int:
    from api.cli.batch import run_batch

    return run_batch(arguments)


def _keys(arguments: Sequence[str]) -> int:
    from api.cli.keys import run_keys

    return run_keys(arguments)


def _launch(arguments: Sequence[str]) -> int:
    from api.cli.launch import run_launch

    return run_launch(arguments)


def _top(arguments: Sequence[str]) -> int:
    given = read_arguments("top", arguments, words=1)
    http = load_settings(given.flags).settings.http

    from api.cli.top import run_top

    return run_top(server_url(next(iter(given.words), None), http), http.api_key[0] if http.api_key else None)


_COMMANDS = {
    "serve": _Command("[FLAGS]", "serve a model, or several", _serve),
    "plan": _Command("[FLAGS]", "print where serve would put the model, without loading its weights", _plan),
    "pull": _Command("[NAME] [FLAGS]", "download and convert a model, and print the path of its GGUF", _pull),
    "cache": _Command("[clear] [-m MODEL]", "list or clear the prompts that are cached on disk", _cache),
    "batch": _Command("IN.jsonl -o OUT.jsonl", "answer a file of requests", _batch, own_help=True),
    "keys": _Command("add|list|rotate|remove", "manage the named keys in the config file", _keys, own_help=True),
    "launch": _Command("AGENT [its arguments]", "start a coding agent on a running server", _launch, own_help=True),
    "top": _Command("[URL] [FLAGS]", "watch a running server's slots", _top),
}
