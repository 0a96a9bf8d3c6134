"""The web server: on the loopback only, and only for requests that hold its token."""

import asyncio
import html
import secrets
from concurrent.futures import Future, wait
from contextlib import ExitStack
from threading import Thread
from typing import Any

from bokeh.application import Application
from bokeh.application.handlers import FunctionHandler
from bokeh.resources import Resources
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado import httpserver, ioloop, netutil, web

from .. import validation
from ..errors import OptionError, flag
from .page import Page
from .saving import Saver
from .session import Session

LOOPBACK = "127.0.0.1"
NOTEBOOK_HEIGHT = 900  # pixels


class _Site(BokehTornado):
    """Bokeh's site, under a path that is the token. ``/?token=...`` leads there.

    Cookies would not do: they go to every other port of the host, and not into a notebook's frame.
    """

    def find_handler(self, request: Any, **keywords: Any) -> Any:
        in_path = request.path.partition("/")[2].partition("/")[0].encode()
        given = in_path or request.query_arguments.get("token", [b""])[0]
        if not secrets.compare_digest(given, self.prefix[1:].encode()):
            return self.get_handler_delegate(request, web.ErrorHandler, {"status_code": 403})
        if not in_path:
            there = {"url": f"{self.prefix}/", "permanent": False}
            return self.get_handler_delegate(request, web.RedirectHandler, there)
        return super().find_handler(request, **keywords)

    def resources(self, absolute_url: Any = None) -> Resources:
        parts = ["bokeh", "bokeh-widgets"]
        return Resources("server", root_url=f"{self.prefix}/", components=parts)

    def log_request(self, handler: web.RequestHandler) -> None:
        """Log nothing: a request's path holds the token."""


class Viewer(ExitStack):
    """A running viewer. In a notebook it shows itself. Elsewhere, open its `url` in a browser.

    It runs until `close` is called, a ``with`` block ends, or Python exits.
    """

    def __init__(self, session: Session, port: int | None) -> None:
        super().__init__()
        try:
            port = validation.whole("port", port or 0, 0, 65535)
            sockets = netutil.bind_sockets(port, LOOPBACK)
        except OSError as error:
            cause = f"port {port} cannot be used ({error.strerror})"
            raise OptionError(f"{cause}: give another with {flag('port')}") from error
        self.port, token = sockets[0].getsockname()[1], secrets.token_hex(20)
        self.url = f"http://{LOOPBACK}:{self.port}/?token={token}"
        self._session, self._closed = session, Future[None]()
        thread = Thread(target=asyncio.run, args=[self._serve(sockets, token)], daemon=True)
        thread.start()
        self.callback(thread.join)
        self.enter_context(session.running())
        self.callback(self._closed.set_result, None)

    async def _serve(self, sockets: list[Any], token: str) -> None:
        saver = Saver(self._session)
        site = _Site(
            Application(FunctionHandler(lambda document: Page(self._session, saver, document))),
            prefix=token,
            extra_websocket_origins=["*"],  # a tunnel may change the port. The token is the guard
            include_headers=[],
            include_cookies=[],
        )
        listener = httpserver.HTTPServer(site)
        listener.add_sockets(sockets)
        server = BaseServer(ioloop.IOLoop.current(), site, listener)
        server.start()
        await asyncio.wrap_future(self._closed)
        server.stop()

    def wait(self) -> None:
        """Wait for Ctrl-C, or until another thread closes it."""
        while not self._closed.done():
            wait([self._closed], 0.2)  # an endless wait can sleep through a signal

    def __repr__(self) -> str:
        return f"The viewer is at {self.url}"

    def _repr_html_(self) -> str:
        url = html.escape(self.url)
        return (
            f'<iframe src="{url}" width="100%" height="{NOTEBOOK_HEIGHT}" allow="clipboard-write"'
            f' style="border: 0"></iframe><a href="{url}" target="_blank">Open in a tab.</a> If'
            f" Python runs on another machine, forward port {self.port} too."
        )
