"""Random combinations of the block options, for property tests."""

from hypothesis import strategies as st

import keras_transformer_blocks as ktb

POSITIONS = ["sinusoidal", "learned", "rotary", "alibi", "relative"]
SIZE = {"hidden_dim": 16, "num_heads": 4, "intermediate_dim": 12}

_OTHERS = {
    "num_layers": [1, 2],
    "norm_placement": ["post", "pre", "deep"],
    "normalization": ["layer", "rms"],
    "activation": ["relu", "swiglu", "geglu"],
    "num_key_value_heads": [None, 1, 2],
    "head_dim": [None, 6],
    "sliding_window": [None, 2, 3],
    "use_bias": [True, False],
    "blockwise_threshold": [None, 3],
    "recompute": [False, True],
    "scale_embeddings": [False, True],
}


def draw_options(rng, position):
    """Every option is drawn evenly; Hypothesis's own draws would favour the first choices."""
    options = {name: rng.choice(choices) for name, choices in _OTHERS.items()}
    if position == "rotary" and rng.random() < 0.5:
        position = ktb.layers.RotaryPositionalEncoding(pairing="interleaved")
    return {**SIZE, **options, "position": position}


randoms = st.randoms(use_true_random=True)
