"""Bringing a trained `MultiHeadAttention` or `GroupQueryAttention` of Keras's over."""

from typing import Any

import keras

from keras_transformer_blocks.errors import invalid
from keras_transformer_blocks.layers.base import walk

_KINDS = (keras.layers.MultiHeadAttention, keras.layers.GroupQueryAttention)
_CARRIED = ("dropout", "use_bias", "kernel_regularizer", "activity_regularizer", "trainable")


def converted(kind: type, layer: keras.Layer, options: dict[str, Any], is_cross: bool) -> Any:
    """A built `kind` that computes what `layer` does."""
    if type(layer) not in _KINDS or not layer.built:  # a subclass may compute anything
        found = f"{'' if getattr(layer, 'built', True) else 'an unbuilt '}{type(layer).__name__}"
        problem = f"must be a built MultiHeadAttention or GroupQueryAttention; got {found}."
        raise invalid("layer", problem)
    if feature := _unsupported(layer, is_cross):
        raise invalid("layer", f"has {feature}, which {kind.__name__} cannot compute.")

    config, ((width, heads, head_dim), keys, values, _) = layer.get_config(), _kernels(layer)
    own = {name: config[name] for name in (*_CARRIED, "dtype")}
    own |= {} if is_cross else {"sliding_window": config.get("sliding_window")}
    ours = kind(heads, head_dim=head_dim, num_key_value_heads=keys[1], **own | options)
    widths = (width, keys[0], values[0]) if is_cross else (width,)
    ours.build(*((None, None, each) for each in widths))
    projections = (ours.query_dense, ours.key_dense, ours.value_dense, ours.output_dense)
    weights = [weight for each in projections for weight in each.weights]
    for weight, value in zip(weights, layer.get_weights(), strict=True):
        weight.assign(value.reshape(weight.shape))
    return ours


def _kernels(layer: keras.Layer) -> list[tuple[int, ...]]:
    """The shapes of the kernels for queries, keys, values and the output."""
    return [tuple(each.shape) for each in layer.weights if each.name == "kernel"]


def _unsupported(layer: keras.Layer, is_cross: bool) -> str | None:
    config = layer.get_config()
    if config.get("use_gate"):
        return "`use_gate`"
    if any(getattr(each, "lora_enabled", False) or each.quantization_mode for each in walk(layer)):
        return "LoRA or quantization"
    queries, keys, values, output = _kernels(layer)
    features = {
        "a `value_dim` other than `key_dim`": values[2] != queries[2],
        "an `output_shape` other than the query's": output[2:] != queries[:1],
        "other `attention_axes` than (1,)": tuple(config.get("attention_axes") or (1,)) != (1,),
        "a `sliding_window`": is_cross and config.get("sliding_window"),
        "keys or values of another width": not is_cross and {keys[0], values[0]} != {queries[0]},
    }
    return next((name for name, is_there in features.items() if is_there), None)
