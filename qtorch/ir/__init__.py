"""The intermediate representation: a circuit as plain data, and passes over it."""
