from .base import Backend as Backend
from .ionq.cost import BudgetExceeded as BudgetExceeded
from .ionq.cost import Cost as Cost
from .ionq.device import DeviceSpec as DeviceSpec
from .ionq.planned import PlannedBackend as PlannedBackend
from .pennylane import PennyLane as PennyLane
from .simulator import Simulator as Simulator
