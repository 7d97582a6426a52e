"""Serving the console with Waitress, until SIGTERM or SIGINT."""

import signal
from collections.abc import Callable
from contextlib import ExitStack
from urllib.parse import urlsplit

from waitress import create_server

from milter.config import Settings
from milter.console.address import base_url
from milter.console.app import MAX_REQUEST, create_app
from milter.servers.daemon.listeners import open_listener


def serve(settings: Settings, on_ready: Callable[[], None]) -> None:
    app, url = create_app(settings), urlsplit(base_url(settings))
    with ExitStack() as cleanup:
        server = create_server(
            app,
            sockets=[open_listener("console", settings.console.listen, cleanup)],
            url_scheme=url.scheme,
            url_prefix=url.path,
            max_request_body_size=MAX_REQUEST,
            ident="nbmilter",
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Waitress finishes its requests on that
        on_ready()
        server.run()
