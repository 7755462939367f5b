"""The precision that trains fastest on this machine."""

from keras_transformer_blocks.backend.devices import AMPERE, compute_capability

_VOLTA = (7, 0)


def preferred_dtype() -> str:
    """The `dtype` for a new model: mixed precision if the backend sees a GPU that gains from it.

    Returns "mixed_bfloat16" from NVIDIA's Ampere on, "mixed_float16" on Volta and Turing, and
    otherwise "float32". Some pretrained models, such as Flan-T5, overflow in float16.

    Example:
        >>> dtype = ktb.training.preferred_dtype()
        >>> model = ktb.models.Transformer.from_preset("tiny", vocabulary_size=500, dtype=dtype)
    """
    oldest = compute_capability()
    if oldest >= AMPERE:
        return "mixed_bfloat16"
    return "mixed_float16" if oldest >= _VOLTA else "float32"
