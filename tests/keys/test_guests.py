"""Guests are many people, and none may read what another has sent."""

from tests.keys.conftest import KEYS

GUEST = '[guest]\nnetworks = ["127.0.0.0/8"]\n'
STORING = ("/v1/files", "/v1/uploads", "/v1/batches", "/v1/messages/batches", "/v1/conversations", "/conversations")


def test_a_guest_stores_nothing_that_another_could_list(team):
    team.reload(KEYS + GUEST)
    http = team.server.http
    for route in STORING:
        refused = http.post(route, json={})
        assert refused.status_code == 403, route
        assert "needs an API key" in refused.json()["error"]["message"]
    id = team.server.post("/v1/responses", model="chat", input="a-secret-of-one", max_output_tokens=1)["id"]
    assert team.server.get(f"/v1/responses/{id}")["id"] == id
    for route in "/v1/responses", "/requests", "/slots", "/batches":
        shown = http.get(route).text
        assert id not in shown
        assert "a-secret-of-one" not in shown
