from . import analysis as analysis
from . import backends as backends
from . import training as training
from .layers.base import QuantumLayer as QuantumLayer
from .layers.switching import set_backend as set_backend
from .layers.switching import use_backend as use_backend
from .maths.phases import find_phases as find_phases
