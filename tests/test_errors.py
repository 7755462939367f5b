"""A user's mistake has its own class, and names its argument."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import keras_transformer_blocks as ktb
from keras_transformer_blocks import choices
from keras_transformer_blocks.layers.position_option import POSITIONS
from keras_transformer_blocks.models.presets import PRESETS, TRANSFORMER_CHANGES
from tests.helpers import small_transformer


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda: ktb.layers.FeedForward(intermediate_dim=0), "intermediate_dim"),
        (lambda: small_transformer(num_heads=3), "num_heads"),
        (lambda: small_transformer(position="round"), "position"),
        (lambda: small_transformer().generate([[4]], beams=0), "beams"),
        (lambda: ktb.data.read_pairs(__file__, encoding="none"), "encoding"),
    ],
)
def test_a_mistake_is_a_value_error_with_its_argument(call, argument):
    with pytest.raises(ValueError) as caught:
        call()
    copy = pickle.loads(pickle.dumps(caught.value))  # as from a pool of processes
    assert type(copy) is ktb.errors.UsageError and copy.argument == argument


def test_a_mistake_keeps_its_class_through_a_traced_call():
    layer = ktb.layers.MultiHeadSelfAttention(num_heads=2)
    with pytest.raises(ktb.errors.UsageError):
        tf.function(lambda x: layer(x, padding_mask=np.ones((5, 7), bool)))(tf.zeros((1, 3, 4)))


def test_the_command_line_offers_each_preset_and_position():
    assert tuple(PRESETS | TRANSFORMER_CHANGES) == choices.PRESETS
    assert tuple(POSITIONS) == choices.POSITIONS


def test_a_warning_is_escaped_and_points_at_its_caller(tmp_path):
    (path := tmp_path / "\x1b[2J.tsv").write_text("a dog\tein Hund\n" * 3)
    with pytest.warns(UserWarning, match=r"\\u001b\[2J.tsv") as caught:
        ktb.data.read_pairs(path)
    assert caught[0].filename == __file__
