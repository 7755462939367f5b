"""What every model has: its sizes and options, presets, LoRA, quantization, saving and export."""

from typing import Any, ClassVar, TypeVar

import keras
from keras import ops

from keras_transformer_blocks.backend.devices import has_gpu
from keras_transformer_blocks.backend.memory_pool import reuse_cpu_memory
from keras_transformer_blocks.backend.tensors import (
    Tensor,
    as_int32,
    known_values,
    padded,
    without_wrapping,
)
from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.add_norm import AddNorm
from keras_transformer_blocks.layers.base import walk
from keras_transformer_blocks.layers.composite import Composite, serialized
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.layers.masks import count_real, zero_padding
from keras_transformer_blocks.layers.options import BlockOptions
from keras_transformer_blocks.layers.parts import (
    as_part,
    build_part,
    call_for_scores,
    copy_part,
    takes_context,
)
from keras_transformer_blocks.layers.positions import check_length
from keras_transformer_blocks.layers.sequence_layer import Checked
from keras_transformer_blocks.layers.stacks import Stack
from keras_transformer_blocks.models import lora
from keras_transformer_blocks.models.fitting import FittedModel, Pass, is_built, usual_call
from keras_transformer_blocks.models.inputs import Side
from keras_transformer_blocks.models.presets import PRESETS
from keras_transformer_blocks.training.optimizers import OptimizerDefaults, default_optimizer

Model = TypeVar("Model", bound="BaseModel")
IdInput = tuple[str, Tensor, int]  # its name, its ids and the size of their vocabulary


class BaseModel(Composite, FittedModel):
    """Token ids go through `embedding` and one or two stacks.

    `.keras` files store weights under the attribute names of the layers, so those may not change.
    Each must sort before `layers`; Keras would store a later one by its place in that list.
    """

    _stack_names: ClassVar[tuple[str, ...]]
    pooling: str | None = None  # if it is set, there is one output a row
    _preset_changes: ClassVar[dict[str, dict[str, Any]]] = {}

    def __init__(
        self,
        sizes: tuple[Any, ...],
        stacks: dict[str, Any],
        *,
        scale_embeddings: bool = False,
        normalize_input: bool = False,
        padding_id: int = 0,
        fine_tuning_rate: float | None = None,
        **options: Any,
    ) -> None:
        """`sizes` are every model's first five arguments. A stack that is None is to be made."""
        reuse_cpu_memory()
        vocabulary_size, hidden_dim, num_layers, num_heads, intermediate_dim = sizes
        makes_a_stack = any(stack is None for stack in stacks.values())
        if makes_a_stack:
            options.setdefault("position", "sinusoidal")
        options |= {"num_heads": num_heads, "intermediate_dim": intermediate_dim}
        block_options, kwargs = BlockOptions.split(type(self), **options)
        super().__init__(**kwargs)
        self.options, self.num_layers = block_options, num_layers
        self.normalize_input = normalize_input
        self._given = tuple(name for name, stack in stacks.items() if stack is not None)
        if not makes_a_stack:
            reason = f"`{'` and `'.join(stacks)}` is used as it was given"
            block_options.check_used((), reason)
            if num_layers is not None or normalize_input:
                name = "normalize_input" if normalize_input else "num_layers"
                raise invalid(name, f"would not be used, because {reason}.")
        self.vocabulary_size = checks.check_count("vocabulary_size", vocabulary_size)
        self.hidden_dim = checks.check_count("hidden_dim", hidden_dim)
        self.scale_embeddings = scale_embeddings
        self.fine_tuning_rate = checks.check_optional_positive("fine_tuning_rate", fine_tuning_rate)
        self.lora_rank: int | None = None
        self.padding_id = checks.check_count("padding_id", padding_id, minimum=0)
        checks.check_special_ids(vocabulary_size, padding_id=padding_id)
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

    def _stack(self, name: str, given: Any, kind: type[Stack], **changes: Any) -> keras.Layer:
        """The stack that was given, or else one of this `kind`, made from the options."""
        if given is not None:
            return as_part(name, given)
        own = {"num_layers": self.num_layers, "normalize_input": self.normalize_input}
        own |= {"position": copy_part(self.options.position, dtype=self.dtype_policy)}
        own |= {"input_dropout": self.options.dropout, "dtype": self.dtype_policy, "name": name}
        return kind(**self.options.pick() | own | changes)

    def _build_stack(self, name: str, context_dim: int | None = None) -> None:
        """Where every size is known, `summary()` has shapes from the start."""
        stack, context = getattr(self, name), context_dim and (None, None, context_dim)
        if takes_context(stack) != bool(context):
            advice = "may not take a context: give its blocks `cross_attention=False`"
            raise invalid(name, f"here {'must take a `context`' if context else advice}.")
        build_part(name, stack, self.compute_dtype, (None, None, self.hidden_dim), context or None)
        # Not `build()`, which would stop a subclass from adding layers after the constructor.
        self.built = True

    @property
    def stacks(self) -> list[Any]:
        """The last is the one whose outputs the head reads."""
        return [getattr(self, name) for name in self._stack_names]

    @property
    def position_limit(self) -> int | None:
        """The length of the last stack's learned position table, or None."""
        return position_limit_of(self.stacks[-1])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*map(self._padded, args[:1]), *args[1:], **kwargs)

    def _padded(self, inputs: Any) -> Any:
        """Without ragged ids, and without any that JAX would wrap round."""
        return keras.tree.map_structure(without_wrapping, padded(inputs, self.padding_id))

    def _read(
        self,
        stack: keras.Layer,
        vectors: Tensor,
        side: Side,
        training: bool | None,
        how: Pass,
        **context: Tensor,
    ) -> Tensor:
        """A stack's outputs. Padding takes no position, and no place in a sliding window."""
        # With known ids, the table checks the positions themselves.
        if side.positions is None and (how.longest or known_values(side.real) is None):
            check_length(side.ids.shape[1], position_limit_of(stack))
        if context:
            context["context"] = zero_padding(context["context"], context["context_padding_mask"])
            context["context"] = ops.cast(context["context"], self.compute_dtype)
        outputs, scores = call_for_scores(
            stack,
            vectors,
            padding_mask=side.real,
            segment_ids=side.segment_ids,
            positions=count_real(side.real) if side.positions is None else as_int32(side.positions),
            training=training,
            return_attention_scores=how.scores is not None or None,
            checked_=Checked(how.longest, skips_padding=True),
            **context,
        )
        if how.scores is not None:
            how.scores.append(scores)
        return ops.cast(outputs, self.compute_dtype)

    def _id_inputs(self, inputs: Any) -> list[IdInput]:
        side = self._side(inputs)
        return [(side.name, side.ids, self.vocabulary_size)]

    def _suits_xla(self) -> bool:
        """A user's part may hold any op, so it gets XLA only where Keras would use it."""
        return has_gpu() or (not self._given and self.options.logit_modifier is None)

    def compute_mask(self, inputs: Any, previous_mask: Tensor = None) -> Tensor:
        return None if self.pooling else self._side(inputs).real

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        return keras.Operation.compute_output_spec(self, *args, **kwargs)  # which traces `call`

    def compute_output_shape(self, input_shape: Any) -> Any:
        ids = keras.tree.map_shape_structure(lambda s: keras.KerasTensor(s, "int32"), input_shape)
        return self.compute_output_spec(ids).shape

    def _default_optimizer(self) -> keras.Optimizer:
        return default_optimizer(optimizer_defaults_of(self))

    def enable_lora(self, rank: int) -> None:
        """Freeze the weights, and give each `Dense` in the stacks an adapter of this rank.

        A classifier's head stays trainable. Call `compile()` afterwards.

        Example:
            >>> model = ktb.models.CausalLM(100, 32, 1, 4, 64)
            >>> model.enable_lora(2)
            >>> len(model.trainable_weights)  # two factors for each of six projections
            12
        """
        rank = checks.check_count("lora_rank", rank)
        if self.lora_rank is not None:
            raise UsageError(f"This model already has adapters, of rank {self.lora_rank}.")
        if not is_built(self):
            raise UsageError(
                "This model has no weights yet. Call it on a batch before `enable_lora`."
            )
        lora.add_adapters(self, rank, spared=self._new_layers())
        self.lora_rank = rank
        self._forget_graphs()

    def _new_layers(self) -> list[Any]:
        """Those that no pretraining fills, and so train beside LoRA's adapters."""
        return []

    def make_train_function(self, force: bool = False) -> Any:
        if self.lora_rank is not None and self.train_function is None:
            lora.wake_adapters(self)
        return super().make_train_function(force)

    def quantize(self, mode: str | None = None, *args: Any, **kwargs: Any) -> Any:
        """As `keras.Model.quantize`, for the projections. Embeddings and norms stay as they are."""
        config = kwargs.get("config", args[0] if args else None)
        if (name := mode or getattr(config, "mode", None)) in ("gptq", "awq"):
            raise UsageError(
                f"{name!r} calibrates blocks that take a single tensor, and these also need their "
                'masks and positions. Use "int8" or "int4".'
            )
        return super().quantize(mode, *args, **kwargs)

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        before = self.weights
        super().load_weights(*args, **kwargs)
        if list(map(id, before)) != list(map(id, self.weights)):  # they were quantized ones
            self._forget_graphs()

    def _forget_graphs(self) -> None:
        self.train_function = self.test_function = self.predict_function = None

    def attention_scores(self, inputs: Any) -> dict[str, Tensor]:
        """The scores of each kind of attention in the model: "encoder", "masked" and "cross".

        `inputs` are as in a call. Each kind has float32 `(batch, layers, heads, queries, keys)`.

        Example:
            >>> model = ktb.models.CausalLM(100, 32, num_layers=2, num_heads=4, intermediate_dim=64)
            >>> model.attention_scores(np.array([[5, 6, 7]]))["masked"].shape
            TensorShape([1, 2, 4, 3, 3])
        """
        scores: list[Any] = []
        features_of(self, inputs, scores=scores)
        kinds: dict[str, Any] = {}
        for name, stack, own in zip(self._stack_names, self.stacks, scores, strict=True):
            names = (
                ("masked", "cross")[: 1 + takes_context(stack)] if name == "decoder" else (name,)
            )
            by_block = [each if isinstance(each, tuple) else (each,) for each in own or [None]]
            if any(sum(map(ops.is_tensor, each)) != len(names) for each in by_block):
                raise UsageError(f"Not every block of `{name}` gives scores of the kinds {names}.")
            kinds.update(zip(names, zip(*by_block, strict=True), strict=True))
        return {kind: ops.cast(ops.stack(list(each), 1), "float32") for kind, each in kinds.items()}

    def _input_specs(self) -> Any:
        return id_spec("ids")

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
            input_signature = [self._input_specs()]
        super().export(filepath, format, verbose, input_signature, **kwargs)

    def _arguments(self) -> dict[str, Any]:
        return shared_config(self) | (
            {} if self.lora_rank is None else serialized(self, "lora_rank")
        )

    @classmethod
    def from_config(cls: type[Model], config: dict[str, Any]) -> Model:
        model = super().from_config({n: v for n, v in config.items() if n != "lora_rank"})
        if config.get("lora_rank") is not None:
            model.enable_lora(config["lora_rank"])
        return model


def features_of(model: BaseModel, inputs: Any, **asked: Any) -> Tensor:
    """What the head would read in inference, whatever `call` a subclass has."""
    inputs = keras.tree.map_structure(ops.convert_to_tensor, model._padded(inputs))
    return usual_call(model)(model, inputs, False, pass_=Pass(features_only=True, **asked))


def shared_config(model: BaseModel) -> dict[str, Any]:
    """The arguments that every kind of model takes, and those of every encoder-only one."""
    types = ["num_token_types"] if getattr(model, "num_token_types", None) else []
    names = ("vocabulary_size", "hidden_dim", "num_layers", "scale_embeddings", "normalize_input")
    own = serialized(model, *types, *names, "padding_id", "fine_tuning_rate", *model._given)
    return own | model.options.get_config()


def id_spec(name: str) -> keras.InputSpec:
    return keras.InputSpec(shape=(None, None), dtype="int32", name=name)


def position_limit_of(stack: keras.Layer) -> int | None:
    return getattr(getattr(stack, "added_positions", None), "max_length", None)


def optimizer_defaults_of(model: BaseModel) -> OptimizerDefaults:
    if model.fine_tuning_rate is not None:
        return OptimizerDefaults.for_fine_tuning(
            model.fine_tuning_rate, with_lora=model.lora_rank is not None
        )
    placements = {each.norm_placement for each in walk(*model.stacks) if isinstance(each, AddNorm)}
    return OptimizerDefaults.from_scratch(
        model.hidden_dim, "pre" if placements == {"pre"} else "post"
    )


def dropouts_of(model: BaseModel) -> list[Dropout]:
    """Those on each stack's input and on each sublayer's output."""
    layers = list(walk(*model.stacks))
    on_inputs = [each.dropout_layer for each in layers if isinstance(each, Stack)]
    return on_inputs + [each.sublayer_dropout for each in layers if isinstance(each, AddNorm)]
