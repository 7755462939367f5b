"""`.keras` files of kinds that format 1's own folder lacks, each beside its outputs for `IDS`.

`int8-head` is a classifier as release a5082f6 quantized it, with only its head in int8.
"""

import json

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.helpers import assert_close
from tests.release.store import IDS, STORED


@pytest.mark.parametrize("path", sorted(STORED.glob("more/*.keras")), ids=lambda path: path.stem)
def test_it_gives_the_same_outputs(path):
    if path.stem == "int8" and not hasattr(keras.quantizers, "Int8QuantizationConfig"):
        pytest.skip("the file names a class of a newer Keras")
    model = keras.saving.load_model(path)
    outputs = model((IDS, IDS) if isinstance(model, ktb.models.EncoderDecoder) else IDS)
    assert_close(outputs, np.array(json.loads(path.with_suffix(".json").read_text())), 1e-3)
