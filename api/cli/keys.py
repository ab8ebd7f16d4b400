"""`slotwise keys`: the named keys in a config file. A new secret is printed once, and the file gets its digest."""

import contextlib
import fcntl
import os
import re
import secrets
import sys
import tomllib
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from io import FileIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from api.cli.arguments import HELP_FLAGS, CommandArguments, read_arguments
from runtime.errors import StartupError
from runtime.settings import key_edits
from runtime.settings.file import read_config
from runtime.settings.key_tables import KEY_SETTINGS, LIMITS, take_keys
from runtime.settings.keys import Key, digest_of
from runtime.settings.layers import read_environment, read_value, suggestion
from runtime.settings.table import CONFIG
from runtime.settings.values import read_text

USAGE = """\
usage: slotwise keys add NAME [SETTINGS]           add a key, and print its secret
       slotwise keys list                          show each key's limits
       slotwise keys rotate NAME [--expires WHEN]  replace a key's secret, and print the new one
       slotwise keys remove NAME                   remove a key

These read and change the config file that --config or SLOTWISE_CONFIG names. A running server takes
a change up when it is reloaded. A limit that is left out comes from the file's [key-defaults].

  --expires WHEN          90d, a day such as 2027-03-31, a time with its zone, or never
  --tokens-per-minute N   a quota, or unlimited
  --tokens-per-day N      a quota, or unlimited
  --max-running N         the slots of each model that it may hold, or unlimited
  --max-tokens N          the most tokens in a reply, or unlimited
  --models NAME,...       the models that it may use, or * for all
  --weight X              its share of a busy server
  --cache-group NAME      share cached prompts with the other keys in this group
  --admin                 let it see and act on what other keys do"""

_OPTIONS = {
    "add": [f"--{setting}" for setting in (*LIMITS, "cache-group", "expires")],
    "list": [],
    "rotate": ["--expires"],
    "remove": [],
}
_RELOAD = "A running server takes this up at SIGHUP, as from `systemctl reload slotwise`."


def run_keys(arguments: Sequence[str]) -> int:
    if not arguments or HELP_FLAGS & set(arguments):
        print(USAGE)
        return 0
    action = arguments[0]
    if action not in _OPTIONS:
        raise StartupError(f"slotwise keys takes add, list, rotate or remove first{suggestion(action, _OPTIONS)}")
    switches = ["--admin"] if action == "add" else []
    names = 0 if action == "list" else 1
    given = read_arguments(f"keys {action}", arguments[1:], options=_OPTIONS[action], switches=switches, words=names)
    path = _config_path(given, action)
    if action == "list":
        _list(path)
    elif not given.words:
        raise StartupError(f"give the key's name, as in `slotwise keys {action} ann`")
    else:
        _change(path, action, given.words[0], _settings(given.own))
    return 0


def _config_path(given: CommandArguments, action: str) -> str:
    for option in given.flags.values.keys() - {CONFIG}:
        raise StartupError(f"keys {action} does not take {option.spelling}; see `slotwise keys --help`")
    path = given.flags.values.get(CONFIG) or read_environment(os.environ).values.get(CONFIG)
    if not path:
        raise StartupError("keys are kept in the server's config file: give --config FILE, or set SLOTWISE_CONFIG")
    return str(path)


def _read_keys(path: str) -> tuple[Key, ...]:
    *_, tables = read_config(path)
    return tables.keys


def _settings(flags: dict[str, str]) -> dict[str, object]:
    """Return the flags as the file is to have them."""
    table: dict[str, object] = {}
    for flag, text in flags.items():
        setting = flag.removeprefix("--")
        if setting == "admin":
            table[setting] = True
        elif setting == "expires":
            table[setting] = _expiry(text)
        else:
            value = read_value(KEY_SETTINGS[setting], text, flag)
            # The words for no limit are read as 0 and None.
            table[setting] = (list(value) if isinstance(value, tuple) else value) or text
    return table


def _expiry(text: str) -> date | str:
    now = _now()
    if days := re.fullmatch(r"(\d{1,5})d", text):
        text = (now + timedelta(days=int(days[1]))).isoformat()
    moment: datetime | None = read_value(KEY_SETTINGS["expires"], text, "--expires, beside days as in 90d,")
    if moment and moment <= now:
        raise StartupError(f"--expires {text} is in the past")
    return moment or "never"


def _change(path: str, action: str, name: str, settings: dict[str, object]) -> None:
    # With a mistyped path, the operator would hand out a key that no server knows.
    if not os.path.exists(path):
        raise StartupError(f"{path} does not exist; to start a config file, write `version = 1` into it")
    secret = f"sk-{secrets.token_hex(24)}"
    settings = {"key-sha256": digest_of(secret.encode())} | settings
    try:
        with open(path, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            before = _read_keys(path)
            old_text = read_text(path)
            text = _edited(old_text, before, action, name, settings)
            after = take_keys(tomllib.loads(text), path).keys
            _overwrite(file, text)
    except OSError as error:
        raise StartupError(f"cannot write {path}: {error.strerror}") from None
    if action == "remove":
        _say(f"Removed {name} from {path}. It stays valid until the server is reloaded.", _RELOAD)
        return
    print(secret, flush=True)
    _say(f"This is the secret of {name}. It cannot be shown again: {path} has only its digest.", _RELOAD)
    if not before:
        _say("The server then refuses clients that send no key.")
    key = next(key for key in after if key.name == name)
    if key.expired:
        _say("The key has expired; rotate it with --expires to renew it.")
    # Only the server knows all of its models, since flags and folders add to them.
    for model in key.models or ():
        if model not in old_text:
            _say(f"Check the model {model}, which the file does not name. A server without it refuses the file.")


def _edited(text: str, keys: Sequence[Key], action: str, name: str, settings: dict[str, object]) -> str:
    names = [key.name for key in keys if not key.networks]
    if action == "add":
        if name in names:
            raise StartupError(f"there is a key {name} already; `slotwise keys rotate` gives it a new secret")
        return key_edits.with_key(text, name, settings, _now())
    if name not in names:
        # Not quoted: it may be the secret.
        raise StartupError(f"no key has that name{suggestion(name, names) or '; see `slotwise keys list`'}")
    if action == "rotate":
        return key_edits.with_settings(text, name, settings, dropped=("key",))
    if len(keys) == 1:
        raise StartupError("without its last key the server could be open to anyone; add another first, or rotate it")
    return key_edits.without_key(text, name, _now().date())


def _overwrite(file: FileIO, text: str) -> None:
    """Write in place: a container that mounts the file would not see a new one, and its owner and mode must stay."""
    old = file.readall()
    new = (text.replace("\n", "\r\n") if b"\r\n" in old else text).encode()
    try:
        # The end goes first, so that a full disk fails before any old byte has changed.
        for start, end in (len(old), len(new)), (0, len(old)):
            file.seek(start)
            while piece := new[file.tell() : end]:
                file.write(piece)
    except OSError:
        with contextlib.suppress(OSError):
            file.truncate(len(old))
        raise
    file.truncate(len(new))
    os.fsync(file)


def _list(path: str) -> None:
    keys = _read_keys(path)
    if not keys:
        print(f"{path} has no named keys")
        return
    rows = [_row(key) for key in keys]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(row[column] or "-")) for column in columns))
    Console(width=400).print(table)


def _row(key: Key) -> dict[str, object]:
    return {
        "name": key.name,
        "admin": key.admin and "yes",
        "expires": key.expires and f"{key.expires:%Y-%m-%d %H:%M} UTC" + (" (expired)" if key.expired else ""),
        "weight": f"{key.weight:g}",
        "tokens-per-minute": key.tokens_per_minute,
        "tokens-per-day": key.tokens_per_day,
        "max-running": key.max_running,
        "max-tokens": key.max_tokens,
        "models": "" if key.models is None else ",".join(key.models) or "(none)",
        "cache-group": key.tenant != key.owner and key.tenant.partition(":")[2],
        "networks": ",".join(key.networks),
    }


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _say(*sentences: str) -> None:
    """Standard output has the secret alone, so that a script can take it."""
    print(*sentences, sep="\n", file=sys.stderr)
