"""The precision that trains fastest on this machine."""

_FIRST_WITH_BFLOAT16 = (8, 0)
_FIRST_WITH_FAST_FLOAT16 = (7, 0)


def preferred_dtype() -> str:
    """The `dtype` for a model: mixed precision if TensorFlow sees a GPU that gains from it.

    Returns "mixed_bfloat16" from NVIDIA's Ampere on, "mixed_float16" on Volta and Turing, and
    otherwise "float32".

    Example:
        >>> dtype = ktb.training.preferred_dtype()
        >>> model = ktb.models.Transformer.from_preset("tiny", vocabulary_size=500, dtype=dtype)
    """
    import tensorflow as tf

    capabilities = [
        tf.config.experimental.get_device_details(gpu).get("compute_capability") or (0, 0)
        for gpu in tf.config.get_visible_devices("GPU")
    ]
    oldest = min(capabilities, default=(0, 0))
    if oldest >= _FIRST_WITH_BFLOAT16:
        return "mixed_bfloat16"
    return "mixed_float16" if oldest >= _FIRST_WITH_FAST_FLOAT16 else "float32"
