"""Tables as people save them, turned into a network's inputs and back. Nothing here uses torch."""

from .codec import Rows, TableCodec
from .encoders import Feature
from .options import TableOptions
from .preparing import Splits, prepare
from .writing import atomic_path, check_output, write_predictions

__all__ = [
    "Feature",
    "Rows",
    "Splits",
    "TableCodec",
    "TableOptions",
    "atomic_path",
    "check_output",
    "prepare",
    "write_predictions",
]
