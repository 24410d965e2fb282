"""The exact engine: a circuit traced once into a plan that runs in plain torch."""
