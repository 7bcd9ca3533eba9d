"""The store that `evalmesh.experiments` uses."""

import logging
import os

from evalmesh.store.base import Store
from evalmesh.store.urls import open_store, store_url

_chosen: tuple[str | None, str | None] = (None, None)
_open: dict[tuple[str, str | None], Store] = {}


def init(url: str | None = None, token: str | None = None) -> None:
    """Choose the store: `sqlite:///PATH`, `postgresql://...`, or the URL of an evalmesh server.

    A wrong URL or token fails here. With no URL, the store is `EVALMESH_URL`, else a file in `.evalmesh`.
    """
    global _chosen
    key = _key(url, token)
    _open[key], _chosen = open_store(*key), (url, key[1])


def current_store(url: str | None = None, token: str | None = None) -> Store:
    key = _key(url, token) if url else _key(_chosen[0], token or _chosen[1])
    store = _open.get(key)
    if store is None or (key[0].startswith("sqlite") and not os.path.exists(store.location)):
        store = _open[key] = open_store(*key)
    return store


def _key(url: str | None, token: str | None) -> tuple[str, str | None]:
    url = store_url(url)
    if token and not url.lower().startswith("http"):
        # Not an error, since programs written for hosted services always pass a key.
        logging.getLogger("evalmesh").warning(
            "The key or token is not used, since the store is not a server."
        )
        token = None
    return url, token
