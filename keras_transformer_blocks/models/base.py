"""What every model has: its sizes and options, presets, saving and export."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import keras
from keras import ops

from keras_transformer_blocks.layers import checks, position_option
from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.layers.dense import Projection
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.layers.masks import count_positions
from keras_transformer_blocks.layers.memory_pool import reuse_cpu_memory
from keras_transformer_blocks.layers.options import DROPOUTS, BlockOptions
from keras_transformer_blocks.layers.positions import LearnedPositionalEncoding
from keras_transformer_blocks.layers.stacks import Encoder, Stack
from keras_transformer_blocks.models.distributed import DistributableModel
from keras_transformer_blocks.models.inputs import Side, single_side
from keras_transformer_blocks.models.presets import PRESETS
from keras_transformer_blocks.training.optimizers import Pace

Model = TypeVar("Model", bound="BaseModel")
WITH_SCORES: dict[str, Any] = {"return_attention_scores": True, "training": False}
# Options that trained weights do not depend on.
_FREE_OPTIONS = (
    "dtype",
    "fine_tuning_rate",
    *DROPOUTS,
    "sliding_window",
    "recompute",
    "blockwise_threshold",
)


class BaseModel(DistributableModel):
    """Token ids go through `embedding` and one or two stacks.

    `.keras` files store weights under the attribute names of the layers, so those may not change.
    Each must sort before `layers`; Keras would store a later one by its place in that list.
    """

    _input_names: ClassVar[tuple[str, ...]] = ("ids",)
    _preset_changes: ClassVar[dict[str, dict[str, Any]]] = {}

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        *,
        scale_embeddings: bool = False,
        normalize_input: bool = False,
        padding_id: int = 0,
        fine_tuning_rate: float | None = None,
        **options: Any,
    ) -> None:
        if keras.backend.backend() == "tensorflow":
            reuse_cpu_memory()
        options.setdefault("position", "sinusoidal")
        block_options, kwargs = BlockOptions.split(type(self), num_heads, intermediate_dim, options)
        super().__init__(**kwargs)
        self.options = block_options
        self.vocabulary_size = checks.check_count("vocabulary_size", vocabulary_size)
        self.hidden_dim = checks.check_count("hidden_dim", hidden_dim)
        self.num_layers = checks.check_count("num_layers", num_layers)
        self.scale_embeddings = scale_embeddings
        self.normalize_input = normalize_input
        self.fine_tuning_rate = checks.check_optional_positive("fine_tuning_rate", fine_tuning_rate)
        self.lora_rank: int | None = None
        self.padding_id = self._check_special_id("padding_id", padding_id, vocabulary_size)
        self.embedding = self._new_embedding(vocabulary_size, "embedding")

    @classmethod
    def from_preset(
        cls: type[Model], preset: str, *, vocabulary_size: int, **overrides: Any
    ) -> Model:
        """An untrained model of a named size: "tiny", "small", or the paper's "base" or "big".

        A `Transformer` also has "tiny-fast", whose shallow decoder writes faster.

        Example:
            >>> model = ktb.models.Transformer.from_preset("tiny", vocabulary_size=500, dropout=0.2)
            >>> model.hidden_dim
            128
        """
        checks.check_choice("preset", preset, {**PRESETS, **cls._preset_changes})
        arguments = {**PRESETS.get(preset, {}), **cls._preset_changes.get(preset, {}), **overrides}
        return cls(vocabulary_size=vocabulary_size, **arguments)

    @staticmethod
    def _check_special_id(name: str, value: int, vocabulary_size: int) -> int:
        if checks.check_count(name, value, minimum=0) >= vocabulary_size:
            raise ValueError(f"`{name}={value}` is outside a vocabulary of {vocabulary_size} ids.")
        return int(value)

    def _new_embedding(self, vocabulary_size: int, name: str) -> TokenEmbedding:
        embedding = TokenEmbedding(
            vocabulary_size,
            self.hidden_dim,
            scale_embeddings=self.scale_embeddings,
            padding_id=self.padding_id,
            dtype=self.dtype_policy,
            name=name,
        )
        embedding(keras.KerasTensor((None, None), "int32"))
        return embedding

    def _new_stack(self, kind: type, num_layers: int, name: str, **changes: Any) -> keras.Layer:
        """A built stack. Every size is known, so `summary()` has shapes from the start."""
        position = position_option.copy(self.options.position, self.dtype_policy)
        arguments = self.options.as_kwargs(position=position, **changes)
        stack = kind(
            num_layers,
            **arguments,
            input_dropout=self.options.dropout,
            normalize_input=self.normalize_input,
            dtype=self.dtype_policy,
            name=name,
        )
        x = keras.KerasTensor((None, None, self.hidden_dim), self.compute_dtype)
        stack(*([x, x] if getattr(stack, "has_cross_attention", False) else [x]))
        # Not `build()`, which would stop a subclass from adding layers after the constructor.
        self.built = True
        return stack

    @property
    def _position_limit(self) -> int | None:
        """The length of a learned position table."""
        position = self.options.position
        if isinstance(position, LearnedPositionalEncoding):
            return position.max_length
        return self.options.max_length if position == "learned" else None

    def _stacks(self) -> list[Stack]:
        return [layer for layer in self.layers if isinstance(layer, Stack)]

    def _projections(self) -> list[Projection]:
        return [each for stack in self._stacks() for each in stack._projections()]

    def _dropouts(self) -> list[Dropout]:
        return [each for stack in self._stacks() for each in stack._dropouts()]

    def _head_weights(self) -> list[keras.Variable]:
        """Those that may be new, and so train beside LoRA's adapters."""
        return []

    def enable_lora(self, rank: int) -> None:
        """Freeze the weights, and give each projection in the blocks an adapter of this rank.

        A classifier's head stays trainable. Call `compile()` afterwards.

        Example:
            >>> model = ktb.models.CausalLM(100, 32, 1, 4, 64)
            >>> model.enable_lora(2)
            >>> len(model.trainable_weights)  # two factors for each of six projections
            12
        """
        rank = checks.check_count("lora_rank", rank)
        if self.lora_rank is not None:
            raise ValueError(f"This model already has adapters, of rank {self.lora_rank}.")
        head = set(map(id, self._head_weights()))
        for weight in self.weights:
            weight.trainable = id(weight) in head
        for projection in self._projections():
            projection.enable_lora(rank)
        self.lora_rank = rank

    def _merged_weights(self, part: keras.Layer) -> Iterator[Tensor]:
        """The values of the weights that `part` would have without adapters, with those merged."""
        adapted = [each for each in self._projections() if each.lora_enabled]
        owners = {id(each.base_kernel): each for each in adapted}
        factors = {id(factor) for each in adapted for factor in each.adapter}
        for weight in part.weights:
            if id(weight) not in factors:
                yield owners[id(weight)].merged_kernel() if id(weight) in owners else weight.numpy()

    def _copy(self: Model, **changes: Any) -> Model:
        """The same function, uncompiled and without adapters, under options that keep shapes."""
        config = {**self.get_config(), **changes}
        config.pop("lora_rank", None)
        copy = type(self).from_config(config)
        for weight, value in zip(copy.weights, self._merged_weights(self), strict=True):
            weight.assign(value)
        return copy

    def _pace(self) -> Pace:
        if self.fine_tuning_rate is None:
            return Pace.from_scratch(self.hidden_dim, self.options.norm_placement)
        return Pace.for_fine_tuning(self.fine_tuning_rate, with_lora=self.lora_rank is not None)

    def _check_weights_carry_over(self, changes: Mapping[str, Any]) -> None:
        for name, value in self._shared_config().items():
            if name not in _FREE_OPTIONS and changes.get(name, value) != value:
                raise ValueError(
                    f"The weights were trained with `{name}={value!r}`, so that cannot change. "
                    f"These can: {', '.join(_FREE_OPTIONS)}."
                )

    def _is_real(self, ids: Tensor) -> Tensor:
        return ops.not_equal(ids, self.padding_id)

    def _run_stack(
        self,
        stack: keras.Layer,
        embedding: TokenEmbedding,
        side: Side,
        side_mask: Tensor = None,
        **arguments: Any,
    ) -> Tensor:
        real = self._is_real(side.ids) if side_mask is None else side_mask
        positions = side.positions
        if positions is None:
            # With known ids, the table checks the positions themselves.
            if self._position_limit is not None and checks.known_values(real) is None:
                stack.added_positions._check_length(side.ids.shape[1])
            positions = count_positions(real)
        return stack(
            embedding(side.ids),
            padding_mask=real,
            segment_ids=side.segment_ids,
            positions=positions,
            **arguments,
        )

    def attention_scores(self, inputs: Any) -> dict[str, Tensor]:
        """The scores of each kind of attention in the model: "encoder", "masked" and "cross".

        `inputs` are as in a call. Each kind has float32 `(batch, layers, heads, queries, keys)`.

        Example:
            >>> model = ktb.models.CausalLM(100, 32, num_layers=2, num_heads=4, intermediate_dim=64)
            >>> model.attention_scores(np.array([[5, 6, 7]]))["masked"].shape
            TensorShape([1, 2, 4, 3, 3])
        """
        kinds = self._scores_by_block(keras.tree.map_structure(ops.convert_to_tensor, inputs))
        return {kind: ops.cast(ops.stack(list(each), 1), "float32") for kind, each in kinds.items()}

    def _scores_by_block(self, inputs: Any) -> dict[str, Sequence[Tensor]]:
        (stack,) = self._stacks()
        _, scores = self._run_stack(stack, self.embedding, single_side(inputs), **WITH_SCORES)
        return {"encoder" if isinstance(stack, Encoder) else "masked": scores}

    def _id_inputs(self, inputs: Any) -> list[tuple[str, Tensor, int]]:
        """The name, tensor and vocabulary size of each input that holds token ids."""
        return [("ids", single_side(inputs).ids, self.vocabulary_size)]

    def compute_mask(self, inputs: Any, previous_mask: Tensor = None) -> Tensor:
        return self._is_real(self._id_inputs(inputs)[-1][1])

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def make_train_function(self, force: bool = False) -> Any:
        if not self.optimizer.built:  # otherwise its new variables make the step trace twice
            self.optimizer.build(self.trainable_variables)
        return super().make_train_function(force)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """As `keras.Model.export`, by default for int32 ids of any batch and length."""
        if input_signature is None:
            specs = tuple(
                keras.InputSpec(shape=(None, None), dtype="int32", name=name)
                for name in self._input_names
            )
            input_signature = [specs if len(specs) > 1 else specs[0]]
        super().export(filepath, format, verbose, input_signature, **kwargs)

    def _shared_config(self) -> dict[str, Any]:
        return {
            "vocabulary_size": self.vocabulary_size,
            "hidden_dim": self.hidden_dim,
            "num_layers": self.num_layers,
            "scale_embeddings": self.scale_embeddings,
            "normalize_input": self.normalize_input,
            "padding_id": self.padding_id,
            "fine_tuning_rate": self.fine_tuning_rate,
            **self.options.get_config(),
        }

    def get_config(self) -> dict[str, Any]:
        dtype = keras.dtype_policies.serialize(self.dtype_policy)
        own = {"name": self.name, "trainable": self.trainable, "dtype": dtype}
        adapters = {} if self.lora_rank is None else {"lora_rank": self.lora_rank}
        return {**own, **self._shared_config(), **adapters}

    @classmethod
    def from_config(cls: type[Model], config: dict[str, Any]) -> Model:
        model = cls(**{name: value for name, value in config.items() if name != "lora_rank"})
        if config.get("lora_rank") is not None:
            model.enable_lora(config["lora_rank"])
        return model
