"""What subcommands share: reading their arguments, the settings that those name, and the server's address."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from runtime.errors import StartupError
from runtime.logs import configure_logs
from runtime.settings.layers import Layer, read_flags
from runtime.settings.load import LoadedSettings, load
from runtime.settings.schema import HttpSettings

HELP_FLAGS = {"-h", "--help", "--usage"}
_log = structlog.get_logger()


@dataclass(frozen=True)
class CommandArguments:
    flags: Layer
    """The server's flags, such as --config, --port and --api-key."""
    own: dict[str, str]
    """The subcommand's own flags, by their last spelling. A switch has the value ""."""
    words: list[str]
    """What belongs to no flag."""


def read_arguments(
    command: str, arguments: Sequence[str], *, options: Sequence[str] = (), switches: Sequence[str] = (), words: int = 0
) -> CommandArguments:
    """Read what follows a subcommand's name, of which at most `words` arguments may belong to no flag.

    Each of `options` and `switches` has the spellings of one flag of the subcommand's own, as in "-o --output".
    These go before a server's flag of the same name. argparse would read llama-server's -ot as `-o t`.
    """
    takes_value = dict.fromkeys(switches, False) | dict.fromkeys(options, True)
    known = {spelling: flag for flag in takes_value for spelling in flag.split()}
    own: dict[str, str] = {}
    others = []
    remaining = iter(arguments)
    for argument in remaining:
        spelling, equals, value = argument.partition("=")
        if spelling not in known:
            others.append(argument)
            continue
        flag = known[spelling]
        if takes_value[flag] and not equals:
            value = next(remaining, "")
        if takes_value[flag] != bool(value):
            raise StartupError(f"{spelling} needs a value" if takes_value[flag] else f"{spelling} takes no value")
        own[flag.split()[-1]] = value
    flags, found = read_flags(others)
    if len(found) > words:
        # Not quoted: the stray word may be a key.
        raise StartupError(f"argument {arguments.index(found[-1]) + 1} of {command} belongs to no flag; see --help")
    return CommandArguments(flags, own, found)


def load_settings(flags: Layer) -> LoadedSettings:
    """Lay the flags over the environment and the config file, and start the log."""
    loaded = load(flags, os.environ)
    configure_logs(loaded.settings.log)
    for warning in loaded.warnings:
        _log.warning(warning)
    return loaded


def server_url(given: str | None, http: HttpSettings) -> str:
    """The address that was given, or else that of a server with these settings. It does not end in a slash."""
    if given:
        return (given if "://" in given else f"http://{given}").rstrip("/")
    if not (first := next((host for host in http.host.split(",") if not host.endswith(".sock")), None)):
        raise StartupError("cannot use a Unix socket; give the server an address too, as in --host A.sock,::1")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(first, first)
    scheme = "https" if http.ssl_cert_file else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{http.port}{http.api_prefix}"
