"""Scales that keep a deep stack trainable, from its number of residual connections."""

_SHALLOW = 12


def residual_weight(num_residuals: float) -> float:
    """DeepNorm's α (Wang et al. 2022): `(2N)^(1/4)`, or `(3N)^(1/4)` with cross-attention."""
    return num_residuals**0.25


def initializer_gain(norm_placement: str, num_residuals: float) -> float:
    """The scale of the two matrices that a sublayer's output passes through."""
    if norm_placement == "deep":
        return (4 * num_residuals) ** -0.25  # DeepNorm's β
    if norm_placement == "pre":
        # However deep the stack, its sublayers together add no more variance than a shallow one's.
        return min(_SHALLOW / num_residuals, 1.0) ** 0.25
    return 1.0


def encoder_residuals(encoder_layers: int, decoder_layers: int) -> float:
    """The count that gives DeepNorm's α and β for an encoder that a decoder reads."""
    return 0.81**4 * encoder_layers * decoder_layers**0.25
