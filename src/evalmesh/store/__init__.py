"""Where datasets and runs are kept: SQLite, PostgreSQL, or an evalmesh server."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
