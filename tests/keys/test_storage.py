"""What keys keep on the disk, and deleting that of a key that has been removed."""

from tests.batches.support import COMPLETIONS, ENDLESS, User, line
from tests.keys.conftest import KEYS, auth

LEAVER = '[keys.leaver]\nkey = "secret-of-leaver"\n'


def store(team, name, text):
    upload = {"data": {"purpose": "user_data"}, "files": {"file": (f"{text}.txt", text)}, "headers": auth(name)}
    file = team.server.http.post("/v1/files", **upload).json()
    conversation = team.send(name, "POST", "/v1/conversations", items=[{"role": "user", "content": text}]).json()
    return f"/v1/files/{file['id']}", f"/v1/conversations/{conversation['id']}"


def listed(team):
    return {(row["key"], row["removed"]): row for row in team.get("root", "/storage")["data"]}


def is_on_disk(team, text):
    return any(text.encode() in path.read_bytes() for path in (team.folder / "data").rglob("*") if path.is_file())


def test_an_admin_deletes_what_a_removed_key_has_left_and_nothing_else(team):
    team.reload(KEYS + LEAVER)
    store(team, "leaver", "an-otter-of-the-leaver")
    store(team, "old", "an-otter-without-a-name")
    staying = store(team, "bob", "an-otter-of-bob")
    assert [team.send("bob", method, "/storage?key=leaver").status_code for method in ("GET", "DELETE")] == [403, 403]
    for query in "?key=leaver", "?key=", "":
        assert team.send("root", "DELETE", f"/storage{query}").status_code == 400

    team.reload(key_file="secret-of-new\n")
    assert listed(team)["leaver", True]["file_bytes"] == 4096
    assert listed(team)["", True]["conversation_bytes"] > 0
    for name, text in ("leaver", "an-otter-of-the-leaver"), ("", "an-otter-without-a-name"):
        assert is_on_disk(team, text)
        assert team.send("root", "DELETE", f"/storage?key={name}").json() == {"key": name, "deleted": True}
        assert not is_on_disk(team, text)
        assert (name, True) not in listed(team)
    assert team.send("root", "DELETE", "/storage?key=leaver").status_code == 404
    assert [team.send("bob", "DELETE", route).status_code for route in staying] == [200, 200]


def test_a_removed_keys_batches_are_deleted_too_whether_or_not_they_have_ended(team):
    team.reload(KEYS + LEAVER.replace("leaver", "night"))
    night = User(team.server, "night")
    night.ended(night.start([b"not JSON"], metadata={"note": "a-heron-that-has-ended"}))
    night.start([line("a-heron-that-runs", ENDLESS | {"model": "chat"}, COMPLETIONS)])
    for file in night.json("GET", "/v1/files")["data"]:
        night.json("DELETE", f"/v1/files/{file['id']}")
    team.reload()
    assert listed(team)["night", True]["batch_bytes"] > 0
    assert is_on_disk(team, "a-heron")
    assert team.send("root", "DELETE", "/storage?key=night").status_code == 200
    assert not is_on_disk(team, "a-heron")
    assert ("night", True) not in listed(team)
