"""Spans as a collector receives them, from a server with keys that loads its model on the first request."""

import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from api.monitor.observer import ServerObserver
from runtime.settings.schema import Settings
from tests.batches.support import User, saying
from tests.responses.sockets import open_socket
from tests.support import echo
from tests.support.server import serving, wait_for

TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
CONFIG = """
[keys.ann]
key = "anns-secret-0123456789"
[keys.bob]
key = "bobs-secret-0123456789"
"""


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(span):
    def plain(value):
        kind = value.WhichOneof("value")
        return [plain(each) for each in value.array_value.values] if kind == "array_value" else getattr(value, kind)

    return {pair.key: plain(pair.value) for pair in span.attributes}


class Collected:
    def __init__(self, bodies, views):
        self.data, self.views = b"".join(bodies), views
        self.resources = [each for body in bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]
        self.spans = [span for each in self.resources for scope in each.scope_spans for span in scope.spans]

    def request(self, request_id):
        return next((span for span in self.spans if attributes(span).get("slotwise.request.id") == request_id), None)

    def children(self, parent):
        return {span.name: span for span in self.spans if span.parent_span_id == parent.span_id}


def chat(server, request_id, text=None, headers=None, **body):
    messages = [{"role": "user", "content": text or echo.cue("A private answer.")}]
    body = {"model": "echo", "messages": messages, "user": "a-private-user", "stop": ["a-private-stop"], **body}
    return server.http.post("/v1/chat/completions", json=body, headers={"X-Request-Id": request_id, **(headers or {})})


@pytest.fixture(scope="module")
def collected(tmp_path_factory, echo_model):
    """The server has stopped, with no wait for the SDK's timer, so these are also the spans that it sends at exit."""
    folder = tmp_path_factory.mktemp("spans")
    (folder / "models").mkdir()
    for name in ("echo", "other"):
        (folder / "models" / f"{name}.gguf").symlink_to(echo_model)
    (folder / "keys.toml").write_text(CONFIG)
    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as collector:
        collector.bodies = []
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}", "no_proxy": "127.0.0.1"}
        env["OTEL_BSP_SCHEDULE_DELAY"] = "600000"
        with serving(folder, "--config", folder / "keys.toml", "--models-dir", folder / "models", env=env) as server:
            server.http.headers["Authorization"] = "Bearer anns-secret-0123456789"
            parent = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01", "tracestate": "vendor=1"}
            usage = chat(server, "child", headers=parent, max_tokens=90, temperature=0).json()["usage"]
            chat(server, "unsampled", headers={"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-00"})
            chat(server, "orphan", headers={"traceparent": "nonsense"}, stream=True, n=2, max_tokens=3)
            with open_socket(server, "anns-secret-0123456789", **parent) as socket:
                socket.create(model="echo", input=echo.cue("On a socket."))
            server.http.headers.update(parent)
            User(server).ended(User(server).start(saying(2, model="echo")))
            del server.http.headers["traceparent"], server.http.headers["tracestate"]
            chat(server, "refused", text="private " * 20_000)
            with ThreadPoolExecutor(12) as pool:
                list(pool.map(lambda n: chat(server, f"flood-{n}", text=f"{n} flood " * 30_000), range(12)))
            wait_for(lambda: server.get("/requests/child")["cause"] is None)
            views = {"usage": usage, "child": server.get("/requests/child")}
            bob = {"Authorization": "Bearer bobs-secret-0123456789"}
            views["for bob"] = server.http.get("/requests/child", headers=bob).status_code
        collector.shutdown()
    return Collected(collector.bodies, views)


def test_a_request_is_a_span_in_its_callers_trace(collected):
    span, usage = collected.request("child"), collected.views["usage"]
    assert (span.trace_id.hex(), span.parent_span_id.hex(), span.trace_state) == (TRACE_ID, PARENT_ID, "vendor=1")
    assert (span.name, span.kind, span.status.code) == ("chat echo", Span.SPAN_KIND_SERVER, Status.STATUS_CODE_UNSET)
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "slotwise",
        "gen_ai.request.model": "echo",
        "gen_ai.request.max_tokens": 90,
        "gen_ai.request.temperature": 0,
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": usage["prompt_tokens"],
        "gen_ai.usage.output_tokens": usage["completion_tokens"],
        "slotwise.key": "ann",
    }
    assert attributes(span).items() >= expected.items()
    assert attributes(collected.resources[0].resource)["service.name"] == "slotwise"


def test_its_children_are_the_causes_that_the_route_gives(collected):
    span, view = collected.request("child"), collected.views["child"]
    children = collected.children(span)
    milliseconds = {name: attributes(child)["slotwise.seconds"] * 1000 for name, child in children.items()}
    assert milliseconds == pytest.approx(view["causes"], abs=0.001)
    assert "model" in children
    assert (span.end_time_unix_nano - span.start_time_unix_nano) / 1e6 == pytest.approx(view["total_ms"], abs=0.001)
    for child in children.values():
        assert span.start_time_unix_nano <= child.start_time_unix_nano <= child.end_time_unix_nano
        assert child.end_time_unix_nano <= span.end_time_unix_nano
    assert attributes(children["decode"])["slotwise.batch.count"] == view["batches"]["decode"]["count"]


def test_the_callers_sampling_is_kept_and_a_broken_parent_starts_a_new_trace(collected):
    assert collected.request("unsampled") is None
    orphan = collected.request("orphan")
    assert orphan.parent_span_id == b""
    assert attributes(orphan)["gen_ai.response.finish_reasons"] == ["length", "length"]
    assert attributes(orphan)["gen_ai.usage.output_tokens"] == 6


def test_a_message_on_a_socket_is_a_span_under_the_handshakes_parent(collected):
    [span] = (span for span in collected.spans if attributes(span).get("url.path") == "/v1/responses")
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE_ID, PARENT_ID)


def test_each_line_of_a_batch_is_a_trace_that_links_to_the_request_which_made_the_batch(collected):
    lines = [span for span in collected.spans if span.links]
    links = [(link.trace_id.hex(), link.span_id.hex()) for span in lines for link in span.links]
    assert links == [(TRACE_ID, PARENT_ID)] * 2
    assert len({TRACE_ID, *(span.trace_id.hex() for span in lines)}) == 3


def test_a_refusal_is_an_error(collected):
    span = collected.request("refused")
    assert (span.status.code, attributes(span)["error.type"]) == (Status.STATUS_CODE_ERROR, "context")


def test_a_flood_of_long_prompts_waits_for_workers(collected):
    assert any("worker" in collected.children(collected.request(f"flood-{n}")) for n in range(12))


def test_no_text_and_no_secret_goes_out_and_another_key_sees_nothing(collected):
    assert b"private" not in collected.data
    assert b"secret" not in collected.data
    assert collected.views["for bob"] == 404


def test_a_protocol_that_is_not_supported_is_named_in_the_log(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    warnings = []
    monkeypatch.setattr("api.monitor.observer.log.warning", warnings.append, raising=False)
    ServerObserver(Settings(cache_dir=""))
    assert ["http/protobuf" in warning for warning in warnings] == [True]
