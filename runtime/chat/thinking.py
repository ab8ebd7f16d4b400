"""The variables by which a template is told whether to think, and how hard."""

from typing import Any, NamedTuple

from runtime.chat.probe import USER, Probe
from runtime.chat.traits import Traits

EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
_EFFORT_VARIABLES = ("reasoning_effort", "reasoning_strength", "thinking_effort")


class Switch(NamedTuple):
    variable: str
    on: object
    off: object


_USUAL = Switch("enable_thinking", True, False)
_SWITCHES = (
    _USUAL,
    Switch("thinking", True, False),
    Switch("reasoning", True, False),
    Switch("thinking_mode", "enabled", "disabled"),
    Switch("thinking_budget", -1, 0),
    Switch("reasoning_effort", "high", "no_think"),
    Switch("reasoning_effort", "high", "none"),
)


class Thinking:
    """`switch` is None where a template has none, and `efforts` is empty where it takes no effort."""

    def __init__(self, probe: Probe, traits: Traits, source: str) -> None:
        def prompt(variables: dict[str, Any]) -> str:
            return probe.render([USER], traits, **variables)

        def works(switch: Switch) -> bool:
            # A template that prints whatever effort it is given knows nothing of the word for "off".
            if switch.variable not in source or (isinstance(switch.off, str) and not _quotes(source, switch.off)):
                return False
            on, off = prompt({switch.variable: switch.on}), prompt({switch.variable: switch.off})
            return bool(on and off) and on != off

        self.switch = next(filter(works, _SWITCHES), None)
        self.efforts: list[str] = []
        if any(variable in source for variable in _EFFORT_VARIABLES):
            self.efforts = [effort for effort in EFFORTS if prompt(dict.fromkeys(_EFFORT_VARIABLES, effort))]

    def variables(self, thinking: bool | None, effort: str | None) -> dict[str, Any]:
        """Return the template's variables for this choice of thinking and effort.

        With `thinking` None the template's default holds, except that `enable_thinking` is true, as in llama-server.
        """
        variables: dict[str, Any] = {_USUAL.variable: thinking is not False}
        if self.switch and thinking is not None:
            variables[self.switch.variable] = self.switch.on if thinking else self.switch.off
        if thinking is False:
            # A template that cannot be told not to think is told to think little.
            effort = None if self.switch else "low"
        if effort and self.efforts:
            variables |= dict.fromkeys(_EFFORT_VARIABLES, self._nearest(effort))
        return variables

    def _nearest(self, effort: str) -> str:
        if effort not in EFFORTS:
            return effort
        return min(reversed(self.efforts), key=lambda taken: abs(EFFORTS.index(taken) - EFFORTS.index(effort)))


def _quotes(source: str, word: str) -> bool:
    return f"'{word}'" in source or f'"{word}"' in source
