"""Lowering, simplifying, placing and routing a circuit for a device."""
