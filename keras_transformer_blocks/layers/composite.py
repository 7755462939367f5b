"""A layer made of layers, with what Keras leaves undone for one.

Keras does not pass `trainable` and `dtype` on to sublayers, forgets in a config which of them are
frozen or shared, and tracks a replaced one only in part.
"""

import collections
from collections.abc import Iterator
from typing import Any, TypeVar

import keras

from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers.base import sublayers, walk

Kind = TypeVar("Kind", bound="Composite")
_OPTIONAL_PARTS = {
    "position",
    "logit_modifier",
    "sublayer",
    "norm",
    "added_positions",
    "final_norm",
}
_OPTIONAL_PARTS |= {"self_attention", "cross_attention", "feed_forward", "input_norm"}
_REPLACED = (
    "cannot be replaced, because Keras would go on training and saving the old one. Give yours to "
    "the constructor, as in `Decoder(blocks=[...])` or `EncoderBlock(feed_forward=...)`."
)


class Blocks(tuple):
    """A stack's blocks, which cannot be replaced."""

    def __setitem__(self, index: Any, value: Any) -> None:
        raise UsageError(f"A block {_REPLACED}")


class Composite(keras.layers.Layer):
    """The base of every layer and model here that has sublayers."""

    _stored_trainable: Any = None  # from a config, for the sublayers that `build` has yet to make

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_is_no_replacement(name, value)
        if name == "dtype_policy":
            self._pass_policy_on(keras.dtype_policies.get(value))
        for each in value if isinstance(value, Blocks) else [value]:
            if isinstance(each, keras.Layer) and not self.trainable:
                each.trainable = False
        super().__setattr__(name, value)
        if name == "built" and value:  # Keras has no public hook for the end of `build`
            self._restore_trainable(self._stored_trainable or {})

    def _check_is_no_replacement(self, name: str, value: Any) -> None:
        old = value if name.startswith("_") else getattr(self, name, value)
        if old is not value and (isinstance(old, keras.Layer | Blocks) or name in _OPTIONAL_PARTS):
            raise invalid(name, _REPLACED)

    def _pass_policy_on(self, policy: Any) -> None:
        own, (_, *inside) = self.dtype_policy.name, walk(self)
        if inside and self.built and policy.name != own:
            raise invalid("dtype_policy", "cannot change once there are weights. Give `dtype=`.")
        for layer in inside:
            if layer.dtype_policy.name == own and not layer.weights:
                layer.dtype_policy = policy

    def _restore_trainable(self, flags: dict[str, bool]) -> None:
        _freeze_insides(self)
        left = dict(flags)
        for path, _, layer in _paths(self) if left else ():
            if path in left:
                layer.trainable = left.pop(path)
        self._stored_trainable = None if self.built else left

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments beyond Keras's own, ready for JSON."""
        return {}

    def get_config(self) -> dict[str, Any]:
        dtype = keras.dtype_policies.serialize(self.dtype_policy)
        config = {"name": self.name, "trainable": self.trainable, "dtype": dtype}
        if self.activity_regularizer is not None:
            config["activity_regularizer"] = keras.regularizers.serialize(self.activity_regularizer)
        config |= self._arguments()
        numbers: dict[int, int] = {}
        for part in parts_in(config):
            identity = part["part"].identity
            part["part"] = _PartNumber.of(numbers.setdefault(identity, len(numbers)), identity)
        flags = {path: own.trainable for path, was, own in _paths(self) if own.trainable != was}
        return {**config, "trainable_sublayers": flags} if flags else config

    @classmethod
    def from_config(cls: type[Kind], config: dict[str, Any]) -> Kind:
        uses = collections.Counter(part["part"] for part in parts_in(config))
        arguments = _with_shared(config, {number: None for number, n in uses.items() if n > 1})
        flags = arguments.pop("trainable_sublayers", {})
        layer = cls(**arguments)
        layer._restore_trainable(flags)
        return layer


def _freeze_insides(root: keras.Layer) -> None:
    """Keras's constructor freezes a user's layer, but none of that layer's sublayers."""
    for layer in walk(root):
        if not layer.trainable and all(each.trainable for each in sublayers(layer)):
            for each in sublayers(layer):
                each.trainable = False


def _paths(parent: keras.Layer, prefix: str = "") -> Iterator[tuple[str, bool, keras.Layer]]:
    """Each layer inside `parent`, after its path and whether its own parent is trainable.

    A path counts the layers, since automatic names differ between two copies of a part.
    """
    is_listed = isinstance(parent, keras.Sequential | keras.Function)  # in its own config
    for index, layer in enumerate([] if is_listed else sublayers(parent)):
        yield f"{prefix}{index}", parent.trainable, layer
        yield from _paths(layer, f"{prefix}{index}/")


class _PartNumber(int):
    """Equal in the configs of one part. The outermost config counts them anew, from 0."""

    identity: int

    @classmethod
    def of(cls, number: int, identity: int) -> "_PartNumber":
        new = cls(number)
        new.identity = identity
        return new


def serialize_part(value: Any) -> Any:
    """The config of an argument that may be a layer, from which a shared one is shared again."""
    if not isinstance(value, keras.Layer):
        return keras.saving.serialize_keras_object(value)
    # Inside `save`, Keras marks a layer that it meets again, so that any other owner shares it too.
    _, config = (keras.saving.serialize_keras_object(value) for _ in range(2))
    if type(value).build is keras.Layer.build:  # Keras could not build it, but its owner will
        config.pop("build_config", None)
    return {**config, "part": _PartNumber.of(0, id(value))}


def serialized(owner: Any, *names: str) -> dict[str, Any]:
    """The config of these attributes."""
    return {name: serialize_part(getattr(owner, name)) for name in names}


def parts_in(config: Any) -> Iterator[dict[str, Any]]:
    """The config of each given part, at any depth."""
    if isinstance(config, dict):
        yield from [config] if "part" in config and "class_name" in config else []
        config = list(config.values())
    for each in config if isinstance(config, list) else ():
        yield from parts_in(each)


def _with_shared(config: Any, shared: dict[int, Any]) -> Any:
    """A copy of `config` with one layer in all places of each part whose number is `shared`."""
    if isinstance(config, list):
        return [_with_shared(each, shared) for each in config]
    if not isinstance(config, dict):
        return config
    number = config.get("part") if "class_name" in config else None
    config = {name: _with_shared(value, shared) for name, value in config.items()}
    if number not in shared:
        return config
    if shared[number] is None:
        shared[number] = keras.saving.deserialize_keras_object(config)
    return shared[number]
