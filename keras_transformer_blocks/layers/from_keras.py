"""Bringing a trained `MultiHeadAttention` or `GroupQueryAttention` of Keras's over."""

from typing import Any

import keras

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers.base import walk

_KINDS = (keras.layers.MultiHeadAttention, keras.layers.GroupQueryAttention)
_CARRIED = (
    "dropout",
    "use_bias",
    "kernel_regularizer",
    "activity_regularizer",
    "trainable",
    "dtype",
)


def converted(kind: type, layer: keras.Layer, options: dict[str, Any], is_cross: bool) -> Any:
    """A built `kind` that computes what `layer` does."""
    # A subclass may compute anything, in any of its methods.
    if type(layer) not in _KINDS or not layer.built:
        found = f"{'' if getattr(layer, 'built', True) else 'an unbuilt '}{type(layer).__name__}"
        raise invalid(
            "layer", f"must be a built MultiHeadAttention or GroupQueryAttention; got {found}."
        )
    config, weights = layer.get_config(), layer.get_weights()
    kernels = [
        each
        for each, weight in zip(weights, layer.weights, strict=True)
        if "bias" not in weight.name
    ]
    (width, heads, head_dim), keys, values, output = (
        each.shape for each in kernels[:3] + kernels[-1:]
    )
    window = config.get("sliding_window")
    cannot = {
        "`use_gate`": config.get("use_gate"),
        "LoRA or quantization": any(
            getattr(each, "lora_enabled", False) or each.quantization_mode for each in walk(layer)
        ),
        "a `value_dim` other than `key_dim`": values[2] != head_dim,
        "an `output_shape` other than the query's": output[2:] != (width,),
        "`attention_axes` other than the sequence's": config.get("attention_axes")
        not in (None, (1,)),
        "a `sliding_window`": is_cross and window,
        "keys or values of another width than the queries": not is_cross
        and {keys[0], values[0]} != {width},
    }
    for what in filter(cannot.get, cannot):
        raise invalid("layer", f"has {what}, which {kind.__name__} cannot compute.")

    own = {name: config[name] for name in _CARRIED} | ({"sliding_window": window} if window else {})
    ours = kind(heads, head_dim=head_dim, num_key_value_heads=keys[1], **own | options)
    ours.build(
        *[(None, None, each) for each in (width, keys[0], values[0])[: 3 if is_cross else 1]]
    )
    projections = (ours.query_dense, ours.key_dense, ours.value_dense, ours.output_dense)
    for weight, value in zip(
        [w for each in projections for w in each.weights], weights, strict=True
    ):
        weight.assign(value.reshape(weight.shape))
    return ours
