"""How a setting is spelled."""

from dataclasses import KW_ONLY, dataclass

from runtime.settings.values import ValueKind


@dataclass(frozen=True)
class Flag:
    """A field `ctx_size` is always `--ctx-size`, and a switch also has `--no-NAME`; this adds the rest."""

    help: str
    kind: ValueKind | None = None
    """None takes it from the field's type: a switch, or one of a Literal's names."""
    _: KW_ONLY
    names: str = ""
    """Further spellings, with spaces between."""
    off: str = ""
    """A short spelling that turns a switch off."""
    env: str = ""
    """llama-server's variables, less their LLAMA_ARG_, or whole after a `$`. Without one it is SLOTWISE_NAME."""
    bare: str | None = None
    """What the flag means when no value follows it."""
    repeats: bool = False
    """Given again, it adds to the value."""
    joins_number: str = ""
    """A number that follows the value as a word of its own is added to it, after this separator."""
    secret: bool = False
