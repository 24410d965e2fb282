"""Pure tensor functions: the equations of both papers."""
