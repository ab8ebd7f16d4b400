import signal

import pytest
from websockets.exceptions import ConnectionClosedOK

from tests.reliability import wire
from tests.reliability.dialects import CHAT, DIALECTS, NATIVE, endless, error_of
from tests.reliability.saboteur import FLAGS, background, has_ended, unfinished
from tests.responses.sockets import LAST, open_socket
from tests.support.server import PATIENCE, wait_for

ROOMY = ("-np", 2, "-c", 131072, "--spec-type", "none")


def closing(server):
    return server.http.get("/health").status_code == 503


def test_accepted_requests_finish_new_ones_are_refused_and_the_cache_is_written(serve, saboteur, echo_model):
    server = serve("-m", echo_model, *FLAGS, "--drain-timeout", PATIENCE, env=saboteur.env)
    running, engine = saboteur.freeze(server, b"half", lambda: CHAT.stream(server, "half and half"))
    queued = background(NATIVE.say, server, "queued")
    wait_for(lambda: len(unfinished(server)) == 2)
    # As a service manager does.
    server.process.terminate()
    engine.terminate()
    wait_for(lambda: closing(server))
    refusal = server.http.post(CHAT.path, json=CHAT.asking("too late"))
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
    engine.resume()
    assert CHAT.text(running.result()) == "half and half"
    assert queued.result() == "queued"
    assert server.process.wait(PATIENCE) == 0
    assert len(list(saboteur.folder.glob("cache/prompts/*/*.kv"))) == 2 * 9  # segments
    assert has_ended(engine)
    assert "[error]" not in server.log()


def test_what_outlasts_the_drain_gets_a_last_event(serve, echo_model, loop):
    server = serve("-m", echo_model, *ROOMY, "--drain-timeout", 0.2, "--loop", loop)

    def stream(dialect):
        with server.stream(dialect.path, **endless(dialect)) as events:
            return list(events)

    streams = [background(stream, dialect) for dialect in DIALECTS]
    whole = background(server.http.post, CHAT.path, json=endless(CHAT))
    wait_for(lambda: len(unfinished(server)) == len(DIALECTS) + 1)
    with wire.connect(server.port), open_socket(server) as idle, open_socket(server) as busy:
        busy.send(input="Hi", ignore_eos=True)
        busy.until("response.created")
        server.process.send_signal(signal.SIGINT)
        assert "shutting down" in busy.until(*LAST)[-1]["response"]["error"]["message"]
        for socket in idle, busy:
            with pytest.raises(ConnectionClosedOK, match="1001"):
                socket.receive()
        assert server.process.wait(PATIENCE) == 0
    for dialect, reply in zip(DIALECTS, streams, strict=True):
        assert "shutting down" in error_of(dialect.ending(reply.result()))["message"]
    assert whole.result().status_code == 503
    assert "[warning]" not in server.log()


def test_a_reader_that_has_stopped_does_not_hold_up_the_exit(serve, echo_model):
    # On trio, where a write blocks soonest and cannot be cancelled.
    server = serve("-m", echo_model, *ROOMY, "--drain-timeout", 0, "--reader-timeout", 1000, "--loop", "trio")
    with wire.connect(server.port, narrow=True) as stalled:
        stalled.sendall(wire.post(NATIVE.path, endless(NATIVE) | {"stream": True, "n_probs": 100}))
        wait_for(lambda: any(request["generated_tokens"] > 1000 for request in unfinished(server)))
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
    assert "closing connections that are still open" in server.log()


def test_a_second_signal_exits_at_once(serve, echo_model):
    server = serve("-m", echo_model, *ROOMY, "--drain-timeout", 1000)
    [engine] = server.engines()
    with server.stream(NATIVE.path, **endless(NATIVE)) as events:
        next(events)
        server.process.terminate()
        wait_for(lambda: closing(server))
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 128 + signal.SIGINT
    wait_for(lambda: has_ended(engine))
