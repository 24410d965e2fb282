from . import analysis as analysis
from . import backends as backends
from . import optim as optim
from . import training as training
from .circuits.circuit import Circuit as Circuit
from .layers.conversion import accelerate as accelerate
from .layers.estimate import estimate_cost as estimate_cost
from .layers.fourier import FourierQNN as FourierQNN
from .layers.patching import patch as patch
from .layers.qnode import QNode as QNode
from .layers.qnode import qnode as qnode
from .layers.qsp_activation import QSPActivation as QSPActivation
from .layers.qsp_kan import QSPKAN as QSPKAN
from .layers.qsp_kan import CoherentQSPKAN as CoherentQSPKAN
from .layers.qsp_kan_layer import QSPKANLayer as QSPKANLayer
from .layers.quantum_layer import QuantumLayer as QuantumLayer
from .layers.switching import set_backend as set_backend
from .layers.switching import use_backend as use_backend
from .layers.torch_connector import TorchConnector as TorchConnector
from .layers.torch_layer import TorchLayer as TorchLayer
from .maths.phases import find_phases as find_phases
from .simulator.placement import simulate_on as simulate_on
from .solver.degrees import raise_degree as raise_degree
from .solver.formulas.find import find_formula as find_formula
from .solver.formulas.result import Formula as Formula
from .solver.pruning import prune as prune

__version__: str
