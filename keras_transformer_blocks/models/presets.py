"""Named model sizes. `base` and `big` are those of Vaswani et al. 2017, table 3."""

from typing import Any

_COLUMNS = (
    "hidden_dim",
    "num_layers",
    "num_heads",
    "intermediate_dim",
    "dropout",
    "norm_placement",
)
_ROWS = {
    "tiny": (128, 4, 4, 256, 0.1, "pre"),
    "small": (256, 6, 4, 1024, 0.1, "pre"),
    "base": (512, 6, 8, 2048, 0.1, "post"),
    "big": (1024, 6, 16, 4096, 0.3, "post"),
}

PRESETS: dict[str, dict[str, Any]] = {
    name: {**dict(zip(_COLUMNS, row, strict=True)), "scale_embeddings": True}
    for name, row in _ROWS.items()
}

# Where a kind of model trains better otherwise.
_MODERN = {"position": "rotary", "normalization": "rms", "activation": "swiglu", "use_bias": False}
_TINY_TRANSFORMER = {**PRESETS["tiny"], **_MODERN, "intermediate_dim": 192}
TRANSFORMER_CHANGES: dict[str, dict[str, Any]] = {
    "tiny": _TINY_TRANSFORMER,
    # The encoder runs once for a sentence, and the decoder once for each token and beam.
    "tiny-fast": {**_TINY_TRANSFORMER, "num_layers": 6, "num_decoder_layers": 2},
}
CAUSAL_LM_CHANGES: dict[str, dict[str, Any]] = {
    "tiny": {**_MODERN, "intermediate_dim": 384, "num_layers": 3},
    "small": {**_MODERN, "intermediate_dim": 768},
}
ENCODER_CHANGES: dict[str, dict[str, Any]] = {
    "tiny": {"position": "rotary", "num_layers": 2},
    "small": {"position": "rotary"},
}
# Labeled sets are small. Unscaled, the embedding of a rare word soon outgrows its random start.
CLASSIFIER_CHANGES: dict[str, dict[str, Any]] = {
    name: {**changes, "dropout": 0.3, "scale_embeddings": False}
    for name, changes in ENCODER_CHANGES.items()
}
