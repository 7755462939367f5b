"""The generator, and the parts that only it has."""
