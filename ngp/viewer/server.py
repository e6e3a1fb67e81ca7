"""The web server: viser's, on a checked address, guarded, and with no way to share it."""

import errno
import io
import ipaddress
import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any
from unittest.mock import patch

import viser
import websockets.asyncio.server

from ngp.errors import InputError, NgpWarning
from ngp.ops.checks import check_integer
from ngp.viewer.access import Access, Handler

__all__ = ["Server", "serving"]

_USUAL_PORTS = range(8080, 8180)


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
