"""The page's files and its route, with no browser."""

import json
import posixpath
import re

from api.routes.page import WEB
from tests.keys.conftest import auth, team_server

REFERENCE = re.compile(r"""^import .*"(\.[^"]+)";$|(?:href|src)="(ui/[^"]+)"|url\('([^']+)'\)""", re.MULTILINE)


def test_every_file_that_the_page_names_is_served_and_none_is_left_over(server):
    found, unread = set(), ["/"]
    while unread:
        path = unread.pop()
        response = server.http.get(path)
        assert response.status_code == 200, path
        assert server.http.get(path, headers={"If-None-Match": response.headers["ETag"]}).status_code == 304
        named = ("".join(groups) for groups in REFERENCE.findall(response.text))
        fresh = {posixpath.normpath(posixpath.join(posixpath.dirname(path), name)) for name in named} - found
        found |= fresh
        unread += fresh
    scripts_and_styles = [path for path in WEB.rglob("*") if path.suffix in (".js", ".css", ".svg", ".woff2")]
    assert found == {f"/ui/{path.relative_to(WEB).as_posix()}" for path in scripts_and_styles}


def test_each_library_is_served_with_its_licence(server):
    licences = server.http.get("/ui/vendor/licenses.txt").text
    pinned = json.loads((WEB / "vendor" / "package.json").read_text())["dependencies"]
    assert dict(re.findall(r"^===== (\S+) (\S+) =====$", licences, re.MULTILINE)) == pinned


def test_the_viewer_is_told_who_it_is_and_a_stranger_nothing(tmp_path, echo_model):
    with team_server(tmp_path, echo_model) as team:
        for headers in ({}, auth("nobody")):
            assert team.server.http.get("/ui/viewer", headers=headers).json() == {"locked": True}
        ann, root, old = (team.get(name, "/ui/viewer") for name in ("ann", "root", "old"))
        assert [(viewer["name"], viewer["admin"]) for viewer in (ann, root)] == [("ann", False), ("root", True)]
        assert len({ann["owner"], root["owner"], old["owner"]}) == 3
        assert "refused" not in team.server.log()
