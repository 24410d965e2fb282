"""Quantum layers for PyTorch.

The public names are listed in __init__.pyi and load on first use, so that importing the
package costs nothing and qtorch --help answers at once.
"""

import lazy_loader

from qtorch import moved

__version__ = "0.1.0"

moved.register()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
