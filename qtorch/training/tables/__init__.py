"""Tables as people save them, turned into a network's inputs and back. Nothing here uses torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
