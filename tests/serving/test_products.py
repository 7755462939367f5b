"""The copy that an export traces computes what its model does, in fewer products."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_transformer_blocks as ktb
from keras_transformer_blocks.layers.cache import GatheringLayout, HeadLayout
from keras_transformer_blocks.serving.description import read_description
from keras_transformer_blocks.serving.products import Products
from keras_transformer_blocks.serving.served_model import for_export
from tests.helpers import assert_close, floats, randomize

IDS = np.array([[5, 6, 7, 8], [9, 4, 0, 0]])


def copy_of(model, example):
    copy, products = for_export(model, None, lambda each, count: each(example[:count]))
    assert isinstance(products, Products)  # or it would be the model itself
    return copy


def graph_of(layer, example):
    spec = tf.TensorSpec([None, None, *example.shape[2:]], example.dtype)
    return tf.function(lambda x: layer(x), autograph=False).get_concrete_function(spec)


@pytest.mark.parametrize(
    ("options", "products"),
    [
        ({}, 4),
        ({"activation": "swiglu", "num_key_value_heads": 2, "use_bias": "qkv"}, 4),
        ({"activation": "geglu", "position": "rotary", "qk_norm": "rms"}, 4),
        ({"num_key_value_heads": 1}, 6),  # its keys are too thin to replace
    ],
)
def test_a_block_has_one_product_for_each_input(options, products):
    model = ktb.models.CausalLM(40, 64, 1, 4, 48, **options)
    expected = randomize(model)(IDS)
    traced = graph_of(copy_of(model, IDS), IDS)
    assert_close(traced(IDS), expected, 1e-4)
    of_a_block = [op for op in traced.graph.get_operations() if "block_0" in op.name]
    assert sum(op.type == "MatMul" for op in of_a_block) == products
    assert_close(model(IDS), expected, 0)


def test_adapters_still_count():
    model = ktb.models.CausalLM(40, 32, 1, 2, 32)
    model.enable_lora(2)
    assert_close(copy_of(randomize(model), IDS)(IDS), model(IDS), 1e-4)


def test_a_subclass_may_give_its_projections_different_inputs():
    class Shifted(ktb.layers.MultiHeadSelfAttention):
        def call(self, inputs):
            return self.query_dense(inputs) * self.key_dense(inputs + 1) + self.value_dense(inputs)

    layer, x = Shifted(2), floats(2, 3, 32)
    expected = layer(x)
    assert_close(graph_of(copy_of(layer, x), x)(x), expected, 1e-5)


def test_a_functional_subclass_keeps_its_own_call(tmp_path):
    class Doubling(keras.Model):
        def __init__(self):
            x = keras.Input((3, 32))
            super().__init__(x, ktb.layers.FeedForward(32)(x))

        def call(self, inputs):
            return 2 * super().call(inputs)

    model, x = Doubling(), floats(2, 3, 32)
    assert_close(copy_of(model, x)(x), model(x), 1e-6)
    with pytest.raises(ValueError, match="overrides `call`"):
        ktb.serving.export_model(model, tmp_path, quantize="int8")


class Own(keras.Model):
    """Each `way` of reaching its layers could mislead a copy of it."""

    def __init__(self, way):
        super().__init__()
        self.way, self.blocks = way, (ktb.layers.FeedForward(32), ktb.layers.FeedForward(32))
        self.residual, self.gains = {self.blocks[0]}, {id(self.blocks[0]): 2.0}
        self.left_over = lambda: self.seen

    def call(self, inputs):
        self.seen = keras.ops.mean(inputs, axis=1, keepdims=True)
        for block in self.blocks[:1] + self.blocks[1:]:
            inputs = block(inputs) + self.way(self, block, inputs)
        return inputs


WAYS = {
    "a set": lambda model, block, x: x if block in model.residual else 0 * x,
    "an id": lambda model, block, x: x * model.gains.get(id(block), 1.0),
    "a closure": lambda model, block, x: model.left_over(),
}
SPEC = keras.InputSpec(shape=(None, 3, 32), dtype="float32")


@pytest.mark.parametrize("way", WAYS)
def test_a_model_that_cannot_be_copied_is_exported_as_it_is_and_refuses_int8(way, tmp_path):
    model, x = Own(WAYS[way]), floats(4, 3, 32)
    loaded = tf.saved_model.load(ktb.serving.export_model(model, tmp_path, SPEC))
    assert_close(loaded.signatures["serving_default"](inputs=x)["outputs"], model(x), 1e-5)
    with pytest.raises(ValueError, match="a copy of this one gives other outputs"):
        ktb.serving.export_model(model, tmp_path, SPEC, quantize="int8")


def test_a_model_whose_copying_fails_is_traced_as_it_is():
    class ByIdentity(keras.Layer):
        def build(self, shape):
            self.inner = ktb.layers.FeedForward(32)
            self.inner.build(shape)
            self.gains = {id(self.inner): 2.0}

        def call(self, inputs):
            return self.inner(inputs) * self.gains[id(self.inner)]

    model, x = keras.Sequential([keras.Input((3, 32)), ByIdentity()]), floats(3, 3, 32)
    model = keras.Model(model.inputs[0], model.outputs[0])
    assert for_export(model, None, lambda each, count: each(x[:count])) == (model, None)


def test_a_subclass_keeps_its_own_projector():
    class Capped(ktb.layers.TokenEmbedding):
        def projector(self):
            product = super().projector()
            return lambda x: 1000 * keras.ops.tanh(product(x) / 1000)

    layer = Capped(40, 32)
    layer(IDS)
    copy, _ = for_export(layer, "int8", run=None)
    assert keras.ops.max(copy.projector()(floats(2, 32) * 1e6)) <= 1000


def test_an_export_stores_each_matrix_once_and_the_table_as_it_is_used(tmp_path):
    model = ktb.models.CausalLM(40, 32, 1, 2, 48, activation="swiglu")
    spec = keras.InputSpec(shape=(None, None), dtype="int32")
    export = ktb.serving.export_search(model, tmp_path, spec, max_new_tokens=2)
    described = read_description(export)["signatures"]["serving_default"]
    assert described["inputs"] == {"inputs": "int32[batch, any]"}
    stored = tf.train.list_variables(str(export / "variables" / "variables"))
    matrices = sorted(shape for _, shape in stored if len(shape) == 2)
    assert matrices == [[32, 32], [32, 40], [32, 96], [32, 96], [48, 32]]


def test_a_model_that_was_built_under_a_strategy_exports(tmp_path):
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        model = keras.Sequential([keras.Input((3, 32)), ktb.layers.EncoderBlock(2, 32)])
    x, export = floats(2, 3, 32), ktb.serving.export_model(model, tmp_path)
    served = tf.saved_model.load(export).signatures["serving_default"]
    assert_close(served(inputs=x)["outputs"], model(x), 1e-5)


@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "float64"])
def test_other_precisions_stay_what_they_were(dtype):
    model = ktb.models.CausalLM(40, 32, 1, 2, 32, activation="swiglu", dtype=dtype)
    assert_close(graph_of(copy_of(model, IDS), IDS)(IDS), model(IDS), 0.05)


@settings(max_examples=15)
@given(st.integers(0, 3), st.integers(0, 4), st.integers(1, 3))
def test_a_gather_moves_the_heads_as_a_transpose_does(batch, length, heads):
    x = floats(batch, length, heads * 2)
    for layout in (HeadLayout(batch, length), GatheringLayout(batch, length)):
        front = layout.to_front(layout.split(x, 2))
        assert_close(front, x.reshape(batch, length, heads, 2).swapaxes(1, 2), 0)
        assert_close(layout.concatenate(front, heads, 2), x, 0)
