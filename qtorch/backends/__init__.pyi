from .base import Backend as Backend
from .pennylane import PennyLane as PennyLane
from .simulator import Simulator as Simulator
