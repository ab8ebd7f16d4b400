import os
import socket

import pytest

from api.http import listening
from runtime.errors import StartupError
from tests.settings.support import settings


@pytest.fixture
def passed(monkeypatch):
    def passed(descriptor, pid=None):
        monkeypatch.setattr(listening, "_FIRST_INHERITED", descriptor)
        monkeypatch.setenv("LISTEN_FDS", "1")
        monkeypatch.setenv("LISTEN_PID", str(pid or os.getpid()))
        return listening.inherited_listeners(settings())

    return passed


def test_a_socket_that_was_meant_for_another_process_is_left_alone(passed):
    assert passed(0, pid=os.getpid() + 1) == []


def test_no_child_inherits_the_socket_or_hears_of_it(passed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = socket.create_server("a.sock", family=socket.AF_UNIX)
    given.set_inheritable(True)
    (listener,) = passed(given.detach())
    with listener:
        assert (listener.getsockname(), listener.get_inheritable()) == ("a.sock", False)
    assert "LISTEN_FDS" not in os.environ


def test_what_is_no_listening_socket_is_refused(passed):
    with open(os.devnull) as file, pytest.raises(StartupError, match="is not a socket"):
        passed(file.fileno())
    ours, theirs = socket.socketpair()
    with theirs, pytest.raises(StartupError, match="Accept=no"):
        passed(ours.detach())
