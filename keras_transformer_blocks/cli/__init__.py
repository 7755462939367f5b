"""The `ktb` command: argument parsing and printing."""

__all__: list[str] = []
