"""What every model has: its sizes and options, presets, LoRA, quantization, saving and export."""

from typing import Any, ClassVar, TypeVar

import keras
from keras import ops

from keras_transformer_blocks.backend.memory_pool import reuse_cpu_memory
from keras_transformer_blocks.backend.tensors import Tensor, is_float
from keras_transformer_blocks.errors import UsageError, mistake
from keras_transformer_blocks.layers import checks, position_option
from keras_transformer_blocks.layers.dense import Projection
from keras_transformer_blocks.layers.dropout import Dropout
from keras_transformer_blocks.layers.embedding import TokenEmbedding
from keras_transformer_blocks.layers.options import BlockOptions
from keras_transformer_blocks.models.composed import ComposedModel, backbone_of, head_of, is_built
from keras_transformer_blocks.models.heads import output_bias_layer
from keras_transformer_blocks.models.presets import PRESETS
from keras_transformer_blocks.training.objective import Compiled
from keras_transformer_blocks.training.optimizers import Pace, default_optimizer
from keras_transformer_blocks.training.token_objective import TokenLabels, TokenObjective

_OF_HEAD = ("kernel", "bias", "gamma", "beta")  # and no scale of a quantized layer
Model = TypeVar("Model", bound="BaseModel")


class BaseModel(ComposedModel):
    """Token ids go through `embedding` and one or two stacks.

    `.keras` files store weights under the attribute names of the layers, so those may not change.
    Each must sort before `layers`; Keras would store a later one by its place in that list.
    """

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
            raise mistake(
                name, f"`{name}={value}` is outside a vocabulary of {vocabulary_size} ids."
            )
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

    def _new_stack(self, kind: type, num_layers: int, name: str, **changes: Any) -> Any:
        position = position_option.copy(self.options.position, self.dtype_policy)
        return kind(
            num_layers,
            **self.options.as_kwargs(position=position, **changes),
            input_dropout=self.options.dropout,
            normalize_input=self.normalize_input,
            dtype=self.dtype_policy,
            name=name,
        )

    def _built_stack(self, stack: Any, *context_dim: int) -> Any:
        """Where every size is known, `summary()` has shapes from the start."""
        widths = (self.hidden_dim, *context_dim)
        stack(*(keras.KerasTensor((None, None, width), self.compute_dtype) for width in widths))
        # Not `build()`, which would stop a subclass from adding layers after the constructor.
        self.built = True
        return stack

    def _add_output(
        self, size: int, tie_embeddings: bool, start_id: int, end_id: int, output_bias: bool = False
    ) -> None:
        """For a model that writes tokens."""
        self.output_vocabulary_size = size
        self.tie_embeddings = tie_embeddings
        self.start_id = self._check_special_id("start_id", start_id, size)
        self.end_id = self._check_special_id("end_id", end_id, size)
        self.head = None if tie_embeddings else self._new_embedding(size, "output_embedding")
        self.output_bias, self.head_bias = output_bias, output_bias_layer(output_bias, size)

    def _vocabulary_objective(self, compiled: Compiled, label_smoothing: float) -> TokenObjective:
        # A model that was trained without smoothing would spend a short run on learning it.
        smoothing = label_smoothing if self.fine_tuning_rate is None else 0.0
        labels = TokenLabels(head_of(self).size, self.padding_id)
        return TokenObjective(compiled, labels, smoothing, ("accuracy", "perplexity"))

    def _default_optimizer(self) -> keras.Optimizer:
        return default_optimizer(pace_of(self))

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
            raise UsageError(f"This model already has adapters, of rank {self.lora_rank}.")
        if not is_built(self):
            raise UsageError(
                "This model has no weights yet. Call it on a batch before `enable_lora`."
            )
        new = [weight for layer in head_of(self).new_layers for weight in layer.weights]
        head = {id(weight) for weight in new if weight.name in _OF_HEAD and is_float(weight)}
        for weight in self.weights:
            weight.trainable = id(weight) in head
        for projection in projections_of(self):
            projection.enable_lora(rank)
        self.lora_rank = rank
        self._forget_graphs()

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
        backbone = backbone_of(self)
        inputs = keras.tree.map_structure(ops.convert_to_tensor, backbone.padded(inputs))
        kinds = backbone.attention_scores(inputs)
        return {kind: ops.cast(ops.stack(list(each), 1), "float32") for kind, each in kinds.items()}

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
            input_signature = [backbone_of(self).input_specs()]
        super().export(filepath, format, verbose, input_signature, **kwargs)

    def get_config(self) -> dict[str, Any]:
        dtype = keras.dtype_policies.serialize(self.dtype_policy)
        own = {"name": self.name, "trainable": self.trainable, "dtype": dtype}
        adapters = {} if self.lora_rank is None else {"lora_rank": self.lora_rank}
        return {**own, **shared_config(self), **adapters}

    @classmethod
    def from_config(cls: type[Model], config: dict[str, Any]) -> Model:
        model = cls(**{name: value for name, value in config.items() if name != "lora_rank"})
        if config.get("lora_rank") is not None:
            model.enable_lora(config["lora_rank"])
        return model


def shared_config(model: BaseModel) -> dict[str, Any]:
    """The arguments that every kind of model takes, and those of every encoder-only one."""
    types = getattr(model, "num_token_types", None)
    return {
        **({"num_token_types": types} if types else {}),
        "vocabulary_size": model.vocabulary_size,
        "hidden_dim": model.hidden_dim,
        "num_layers": model.num_layers,
        "scale_embeddings": model.scale_embeddings,
        "normalize_input": model.normalize_input,
        "padding_id": model.padding_id,
        "fine_tuning_rate": model.fine_tuning_rate,
        **model.options.get_config(),
    }


def pace_of(model: BaseModel) -> Pace:
    if model.fine_tuning_rate is None:
        return Pace.from_scratch(model.hidden_dim, model.options.norm_placement)
    return Pace.for_fine_tuning(model.fine_tuning_rate, with_lora=model.lora_rank is not None)


def projections_of(model: BaseModel) -> list[Projection]:
    """Those in the blocks."""
    return [each for stack in backbone_of(model).stacks for each in stack._projections()]


def dropouts_of(model: BaseModel) -> list[Dropout]:
    return [each for stack in backbone_of(model).stacks for each in stack._dropouts()]
