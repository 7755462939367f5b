"""Pictures of a model, each a matplotlib figure. They need the extra `plots`."""

from keras_transformer_blocks.plots.attention_maps import attention
from keras_transformer_blocks.plots.curves import history
from keras_transformer_blocks.plots.mask_grids import mask
from keras_transformer_blocks.plots.position_maps import positions
from keras_transformer_blocks.plots.surfaces import landscape

__all__ = ["attention", "history", "landscape", "mask", "positions"]
