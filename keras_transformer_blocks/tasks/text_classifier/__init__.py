"""The classifier, and the parts that only it has."""
