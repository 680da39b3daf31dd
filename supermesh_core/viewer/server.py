"""The viewer's web server: it listens on loopback, and requires a random key."""

from __future__ import annotations

import asyncio
import html
import logging
import secrets
import webbrowser
from typing import Any

from supermesh_core.errors import SuperMeshError, require_extra
from supermesh_core.viewer.catalogue import Catalogue
from supermesh_core.viewer.opengl import start_opengl_check

logger = logging.getLogger(__name__)
_HOST = "127.0.0.1"


class Viewer:
    """A running viewer. In a notebook, it displays itself in the cell."""

    def __init__(self, catalogue: Catalogue, extrapolate: bool) -> None:
        opengl_check = start_opengl_check()
        with require_extra("viewer", "The viewer"):
            from trame.app import get_server

            from supermesh_core.viewer.app import App
            from supermesh_core.viewer.page import install_page

        self._key = secrets.token_hex(24)  # hexadecimal, so argparse never takes it for an option
        self._server = get_server(f"supermesh-{secrets.token_hex(8)}", client_type="vue3")
        # trame would read its key and host from our command line or from the environment.
        options = self._server.cli.parse_args(["--authKey", self._key, "--host", _HOST])
        self._server.cli.parse_known_args = lambda *_: (options, [])
        App(self._server, catalogue, extrapolate, has_opengl=opengl_check.wait() == 0)
        install_page(self._server, self._key)

    @property
    def url(self) -> str:
        """The page's address with its key. It is valid once `ready` is done."""
        return f"http://{_HOST}:{self._server.port}/?secret={self._key}"

    @property
    def ready(self) -> asyncio.Future[Any]:
        """A future that is done once the server listens."""
        return self._server.ready

    async def stop(self) -> None:
        """Stop the server."""
        await self._server.stop()

    def start_server(self, port: int, in_background: bool) -> None:
        """Serve as a task of the running event loop, or else until interrupted."""
        self._server.start(
            port,
            exec_mode="task" if in_background else "main",
            thread=in_background,
            open_browser=False,
            show_connection_info=False,
            timeout=0,
        )

    def serve_page(self, port: int, open_browser: bool) -> None:
        """Print the address, and serve until interrupted."""

        def print_address(**_: object) -> None:
            print(self.url, flush=True)
            logger.info("The viewer is at that address. Ctrl-C stops it.")
            if open_browser:
                asyncio.get_running_loop().run_in_executor(None, webbrowser.open, self.url)

        self._server.controller.on_server_ready.add(print_address)
        try:
            self.start_server(port, in_background=False)
        except (OSError, OverflowError) as error:
            raise SuperMeshError(
                f"Cannot listen on port {port}: {error}. Choose another port, or 0 for a free one."
            ) from error

    def _ipython_display_(self) -> None:
        from IPython.display import HTML, display

        def update_output(ready: asyncio.Future[Any]) -> None:
            if error := ready.exception():
                content = html.escape(f"The viewer did not start: {error}")
            else:
                content = f'<iframe src="{self.url}" style="width:100%;height:720px;border:0">'
                content += "</iframe>"
            output.update(HTML(f"<div>{content}</div>"))

        output = display(HTML("Starting the viewer…"), display_id=True)
        self.ready.add_done_callback(update_output)
