"""Installs the page in a trame server, with the messages for a wrong key and a lost connection."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from trame.ui.vuetify3 import VAppLayout
from trame_server import auth

_DIRECTORY = Path(__file__).parent
_MESSAGE = '<p style="margin: 30vh auto; max-width: 34em; font: 18px/1.5 system-ui">{}</p>'
_WRONG_KEY_PAGE = '<!doctype html><html lang="en"><title>SuperMesh</title>' + _MESSAGE.format(
    "Open the address that is printed in the terminal where you started the viewer, including its "
    "key. The key in this address is missing, wrong, or from an earlier start."
)
_DISCONNECTED_PAGE = _MESSAGE.format(
    "The connection to the viewer has closed. If it is still running, reload this page. "
    "Otherwise start it again, and open the address that is printed in the terminal."
)


def install_page(server: Any, key: str) -> None:
    """Serve the page to a browser that has `key`, or the cookie that trame sets for it."""
    server.enable_module(
        {
            "serve": {"supermesh": str(_DIRECTORY / "static")},
            "scripts": ["supermesh/viewport.js"],
            "vue_use": ["supermesh"],
        }
    )
    with VAppLayout(server) as layout:
        layout.root.add_child((_DIRECTORY / "page.html").read_text(encoding="utf-8"))
    server.enable_module({"styles": ["supermesh/page.css"]})  # after Vuetify's, to override them
    server.state.update({"trame__title": "SuperMesh", "trame__template_error": _DISCONNECTED_PAGE})

    # trame protects the data by checking the key on the websocket, but fails with no explanation.
    @web.middleware
    async def explain_wrong_key(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/index.html" and not (
            auth.check_secret(key, request.query.get("secret"))
            or auth.check_cookie(key, request.headers, server.port)
        ):
            return web.Response(status=403, text=_WRONG_KEY_PAGE, content_type="text/html")
        return await handler(request)

    server.controller.on_server_bind.add(
        lambda web_server: web_server.app.middlewares.append(explain_wrong_key)
    )
