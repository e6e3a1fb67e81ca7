"""Which requests the viewer answers.

A browser lets any web page send requests to any address, loopback included. It does say which page
is asking (Origin) and under which name it knows the server (Host), and a page can forge neither.
"""

import ipaddress
import secrets
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import parse_qs

from websockets.asyncio.server import ServerConnection
from websockets.http11 import Request, Response

__all__ = ["Access", "Handler"]

Handler = Callable[[ServerConnection, Request], Response | None]

# Notebooks on this machine may embed the page; no other site may lay it under the user's clicks.
_FRAME_POLICY = "frame-ancestors 'self' localhost:* 127.0.0.1:*"


class Access:
    """The rules for a server that listens on the IP `address`.

    Attributes:
        prefix: Beyond loopback, "/TOKEN", with which every path must start. The token is in the
            path because the page opens its websocket at its own address, less the query.
    """

    def __init__(self, address: str) -> None:
        self.prefix = "" if _is_loopback(address) else f"/{secrets.token_hex(16)}"

    def guarding(self, handler: Handler) -> Handler:
        """`handler` for those requests that are allowed, pages and websockets alike."""

        def guarded(connection: ServerConnection, request: Request) -> Response | None:
            if cause := self._objection(request):
                return connection.respond(HTTPStatus.FORBIDDEN, f"{cause}\n")
            path = request.path.removeprefix(self.prefix)
            if response := handler(connection, Request(path, request.headers)):
                response.headers["Content-Security-Policy"] = _FRAME_POLICY
                response.headers["Referrer-Policy"] = "no-referrer"
            return response

        return guarded

    def _objection(self, request: Request) -> str | None:
        host = ", ".join(request.headers.get_all("Host")).lower()
        path, _, query = request.path.partition("?")
        if self.prefix:
            if not secrets.compare_digest(_bytes(path[: len(self.prefix)]), _bytes(self.prefix)):
                return "Open the whole address that `ngp view` printed, with its token."
        elif not _is_loopback(_without_port(host)):
            # Any site can point a name of its own at loopback. The port differs under `ssh -L`.
            return "This viewer answers only to localhost. For other names, start it with --host."
        origins = {origin.lower() for origin in request.headers.get_all("Origin")}
        if origins - {f"http://{host}", f"https://{host}"}:
            return "This viewer answers only to its own page."
        # Viser's page runs the scripts that such a source sends, and they would have its origin.
        options = parse_qs(query)
        sockets = {f"{scheme}://{host}{self.prefix}" for scheme in ("ws", "wss")}
        if "playbackPath" in options or not sockets.issuperset(options.get("websocket", [])):
            return "This page shows only its own viewer. Open the address that `ngp view` printed."
        return None


def _without_port(host: str) -> str:
    name, _, port = host.rpartition(":")
    return (name if port.isdecimal() else host).strip("[]")


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
