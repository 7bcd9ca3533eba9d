"""`evalmesh serve`: the web UI and the JSON API."""

import os

from click import command

from evalmesh.cli import serving
from evalmesh.cli.exits import explained
from evalmesh.core.extras import require
from evalmesh.store import Store, StoreError, open_store


@command(epilog="EVALMESH_READ_TOKEN is a second token, which may only read.")
@serving.address(8765, "EVALMESH_TOKEN")
def serve(host: str, port: int, store: str | None) -> None:
    """Serve the web UI and the JSON API. With EVALMESH_TOKEN set, every client must give a token."""
    with explained():
        token = serving.token_for(host, "EVALMESH_TOKEN")
        read_token = serving.token_in("EVALMESH_READ_TOKEN")
        if read_token and token in (None, read_token):
            raise ValueError("EVALMESH_READ_TOKEN needs an EVALMESH_TOKEN that differs from it, for writing.")
        require("litestar", "server")
        from evalmesh.server.app import create_app

        # The store opens before the port, or an EVALMESH_URL that names this server would wait on itself.
        with _open(store) as opened:
            serving.run_app(create_app(opened, token, read_token), host, port, f"Serving {opened.location}")


def _open(url: str | None) -> Store:
    try:
        return open_store(url)
    except StoreError as error:
        if url is None and os.environ.get("EVALMESH_URL"):
            error.add_note("That store is EVALMESH_URL's. To serve another, unset it or pass --store.")
        raise
