"""Backends by URL. Every scheme but `threads` comes from the `evalmesh.backends` entry-point group."""

from typing import Any

from evalmesh.core.backend import Backend


def from_url(url: str, **settings: Any) -> Backend:
    """Make a backend. `settings` are fields of its config, such as `max_workers`.

    An entry point is named for its scheme, up to any `+`, and loads a function like this one.
    """
    if url == "threads":
        from evalmesh.backends.threads import ThreadPoolBackend, ThreadPoolConfig

        return ThreadPoolBackend(ThreadPoolConfig(**settings))
    from importlib.metadata import entry_points

    scheme = url.partition("://")[0].partition("+")[0].partition("?")[0]
    known = entry_points(group="evalmesh.backends")
    if scheme not in known.names:
        # Only the scheme is quoted, since the rest may hold a password.
        choices = ", ".join(sorted({"threads", *known.names}))
        raise ValueError(f"There is no backend {scheme.partition(':')[0]!r}. Choose from: {choices}.")
    backend: Backend = known[scheme].load()(url, **settings)
    return backend


def resolve(backend: Backend | str | None, owned: list[Backend], **settings: Any) -> Backend:
    """Return the backend given, or make one from a URL (threads by default) and add it to `owned`."""
    settings = {name: value for name, value in settings.items() if value is not None}
    if backend is None or isinstance(backend, str):
        owned.append(from_url(backend or "threads", **settings))
        return owned[-1]
    if not isinstance(backend, Backend):
        raise TypeError(f"backend must be a Backend or a URL, not {type(backend).__name__}.")
    if settings:
        raise ValueError(f"Set {' and '.join(settings)} in the backend's own config, not beside it.")
    return backend
