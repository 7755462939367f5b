"""SavedModels that obey TF Serving's rules. A task's `export()` writes one with text as input."""

from keras_transformer_blocks.serving.models import export_model
from keras_transformer_blocks.serving.searches import export_search

__all__ = ["export_model", "export_search"]
