"""SavedModels that obey TF Serving's rules. Used through a task's `export()`."""

__all__: list[str] = []
