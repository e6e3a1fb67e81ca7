"""Who is answered. Every request goes to a server that the test has started on loopback."""

import socket
from contextlib import closing

import pytest

from ngp.errors import NgpWarning


@pytest.fixture(scope="module")
def server():
    pytest.importorskip("viser", reason="needs the extra `viewer`")
    from ngp.viewer.server import serving

    with serving("127.0.0.1", 0) as running:
        yield running


def statuses(server, host, origin=None, path="/"):
    """The answers to a request for the page, and to one for its websocket."""
    page = f"GET {path} HTTP/1.1\r\nHost: {host}\r\n" + (f"Origin: {origin}\r\n" if origin else "")
    upgrade = (
        "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
        f"Sec-WebSocket-Key: {'A' * 22}==\r\n"
    )
    found = []
    for request in (page, page + upgrade):
        with closing(socket.create_connection(("127.0.0.1", server.get_port()), 10)) as connection:
            connection.sendall(f"{request}\r\n".encode())
            found.append(int(connection.recv(64).split()[1]))
    return found


@pytest.mark.parametrize("host", ["127.0.0.1:8080", "LocalHost:9999", "[::1]:1234", "localhost"])
def test_its_own_page_is_answered_on_any_forwarded_port(server, host):
    assert statuses(server, host, f"http://{host}", "/?fixedDpr=0.5") == [200, 101]


@pytest.mark.parametrize(
    ("host", "origin"),
    [
        ("127.0.0.1:8080", "https://site.example"),
        ("127.0.0.1:8080", "null"),
        ("localhost:8080", "http://localhost:3000"),
        ("site.example:8080", "http://site.example:8080"),
        ("localhost.site.example", None),
        ("127.0.0.1.site.example:8080", None),
    ],
)
def test_other_sites_and_names_are_refused(server, host, origin):
    assert statuses(server, host, origin) == [403, 403]


@pytest.mark.parametrize("query", ["websocket=ws://site.example", "playbackPath=scene.viser"])
def test_the_page_takes_its_content_from_nowhere_else(server, query):
    assert statuses(server, "localhost", path=f"/?{query}") == [403, 403]


def test_beyond_loopback_only_the_printed_address_is_answered(monkeypatch):
    from ngp.viewer.server import Access, serving

    assert Access("0.0.0.0").prefix != Access("0.0.0.0").prefix
    monkeypatch.setattr("ngp.viewer.server._is_loopback", lambda _: False)
    with pytest.warns(NgpWarning, match="not encrypted"), serving("127.0.0.1", 0) as server:
        token = server.url.rpartition("/")[2]
        for path in (f"/{token}", f"/{token}/", f"/{token}?websocket=ws://lab:1/{token}"):
            assert statuses(server, "lab:1", "http://lab:1", path) == [200, 101]
        for path in ("/", "/index.html", f"/{token[:-1]}", f"/{'0' * len(token)}"):
            assert statuses(server, "localhost", path=path) == [403, 403]
        assert statuses(server, "lab:1", "http://site.example", f"/{token}") == [403, 403]
