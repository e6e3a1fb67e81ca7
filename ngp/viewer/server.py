"""The web server: viser's, on a checked address, guarded, and with no way to share it.

A browser lets any web page send requests to any address, loopback included. It does say which page
is asking (Origin) and under which name it knows the server (Host), and a page can forge neither.
"""

import errno
import io
import ipaddress
import secrets
import socket
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from http import HTTPStatus
from typing import Any
from unittest.mock import patch
from urllib.parse import parse_qs

import viser
import websockets.asyncio.server
from websockets.asyncio.server import ServerConnection
from websockets.http11 import Request, Response

from ngp.errors import InputError, NgpWarning
from ngp.ops.checks import check_integer

_USUAL_PORTS = range(8080, 8180)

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
        self.is_closing = False

    def guarding(self, handler: Handler) -> Handler:
        """`handler` for those requests that are allowed, pages and websockets alike."""

        def guarded(connection: ServerConnection, request: Request) -> Response | None:
            if cause := self._objection(request):
                return connection.respond(HTTPStatus.FORBIDDEN, f"{cause}\n")
            if self.is_closing:  # A tab would take an answer for a restart, and reload too soon.
                return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "The viewer has ended.\n")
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


class Server(viser.ViserServer):
    def __init__(self, address: str, port: int) -> None:
        self.access, serve = Access(address), websockets.asyncio.server.serve

        def serve_guarded(*arguments: Any, process_request: Handler, **options: Any) -> Any:
            guarded = self.access.guarding(process_request)
            return serve(*arguments, process_request=guarded, **options)

        # Viser has no hook for requests. It starts to listen before its constructor returns.
        with patch.object(websockets.asyncio.server, "serve", side_effect=serve_guarded) as started:
            super().__init__(address, port, label="fused-ngp", verbose=False)
        if not started.called:
            self.stop()
            raise InputError(
                f"Viser {viser.__version__} cannot be shielded from other web pages. "
                "Install one that can: pip install 'viser~=1.1.1'."
            )

    @property
    def url(self) -> str:
        address = ipaddress.ip_address(self.get_host())
        host = f"[{address}]" if address.version == 6 else address
        name = "localhost" if address.is_unspecified else host
        return f"http://{name}:{self.get_port()}{self.access.prefix}"

    def request_share_url(self, verbose: bool = True) -> None:
        """Does nothing. Viser opens a public tunnel for any page that asks, button or not."""


@contextmanager
def serving(host: str, port: int | None) -> Iterator[Server]:
    """A running server. Without a `port` it takes the first free one of the usual ones."""
    address, port = _free_address(host, port)
    with redirect_stdout(io.StringIO()):  # Viser prints banners, however quiet it is told to be.
        server = Server(address, port)
    try:
        if server.access.prefix:
            message = "The connection is not encrypted, and whoever has the address can use it."
            warnings.warn(message, NgpWarning, stacklevel=4)
        server.gui.configure_theme(show_logo=False, show_share_button=False)
        # Only lines are drawn in the browser, and those need no light.
        server.scene.configure_default_lights(enabled=False, cast_shadow=False)
        server.scene.configure_environment_map(None)
        with warnings.catch_warnings():  # A tab may close while its picture is being drawn.
            warnings.filterwarnings("ignore", "Queued a .* on a closed connection")
            yield server
    finally:
        server.access.is_closing = True
        with redirect_stdout(io.StringIO()):
            server.stop()


def _free_address(host: str, port: int | None) -> tuple[str, int]:
    """Viser would move silently to another port, and wait for ever on an address it cannot have."""
    for candidate in _USUAL_PORTS if port is None else [check_integer("port", port, 0, 65535)]:
        try:
            family, *_, address = socket.getaddrinfo(host, candidate, type=socket.SOCK_STREAM)[0]
            with socket.create_server(address, family=family):
                return str(address[0]), candidate
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise InputError(
                    f"Cannot listen on {host!r}, port {candidate}: {error}. "
                    "Give an address of this machine, and a port from 1024."
                ) from error
    taken = f"Port {port} is" if port else f"Ports {_USUAL_PORTS[0]} to {_USUAL_PORTS[-1]} are"
    raise InputError(f"{taken} in use. Choose another with --port, or give 0 for any free one.")
