from .checkpoint import plot_confusion as plot_confusion
from .checkpoint import plot_learning_curves as plot_learning_curves
from .checkpoint import plot_predictions as plot_predictions
