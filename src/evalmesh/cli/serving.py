"""What `serve` and `listen` share: the rule for hosts and tokens, the store, and the socket."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from click import IntRange, option

from evalmesh.cli import options
from evalmesh.cli.exits import say
from evalmesh.core.extras import require
from evalmesh.core.hosts import is_loopback
from evalmesh.store.wire import usable_token

_SHORT_TOKEN = 16
_MAKE_A_TOKEN = "export {}=$(openssl rand -hex 32)"


def address(port: int, token_variable: str) -> Callable[[options.Command], options.Command]:
    return options.together(
        option(
            "--host",
            default="127.0.0.1",
            show_default=True,
            help=f"Any address but loopback needs {token_variable}.",
        ),
        option(
            "--port", type=IntRange(0, 65535), default=port, show_default=True, help="0 takes any free port."
        ),
        option("--store", metavar="URL", help="Left out, EVALMESH_URL, else .evalmesh in this folder."),
    )


def token_for(host: str, variable: str) -> str | None:
    token = token_in(variable)
    if token is None and not is_loopback(host):
        advice = _MAKE_A_TOKEN.format(variable)
        raise ValueError(f"Other machines could reach {host!r}, so it needs a token: {advice}")
    return token


def token_in(variable: str) -> str | None:
    token = usable_token(os.environ.get(variable))
    if token and len(token) < _SHORT_TOKEN:
        say(f"Warning: a token this short can be guessed. For a better one: {_MAKE_A_TOKEN.format(variable)}")
    return token


def run_app(app: object, host: str, port: int, doing: str) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    uvicorn = require("uvicorn", "server")
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_level="warning", server_header=False, timeout_graceful_shutdown=5
    )
    with _listen(host.strip("[]"), port) as listener:
        bound, port = listener.getsockname()[:2]
        say(f"{doing} at http://{f'[{bound}]' if ':' in bound else bound}:{port}")
        with suppress(KeyboardInterrupt):  # Uvicorn raises the signal again, once it has stopped in order.
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise OSError(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.") from None
    # asyncio sets this only on sockets that it made, and without it each small reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
