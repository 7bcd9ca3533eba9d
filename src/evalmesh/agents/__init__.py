"""Score an agent's turns, in process or with a program that speaks the agentevals protocol."""

import lazy_loader

# A program pays for its imports on every record, so it must load no more than it uses.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
