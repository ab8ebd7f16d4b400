import shlex

import pytest

from runtime.errors import StartupError
from runtime.settings.layers import read_flags
from runtime.settings.load import load


def loaded(line="", **environment):
    flags, others = read_flags(shlex.split(line))
    assert not others
    return load(flags, environment)


def settings(line="", **environment):
    return loaded(line, **environment).settings


def refusal(line="", **environment):
    with pytest.raises(StartupError) as caught:
        loaded(line, **environment)
    return str(caught.value)
