import json

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests import formulas
from tests.helpers import (
    array,
    assert_close,
    pad,
    randomize,
    run_python,
    small_transformer,
    tensorflow_only,
)

pytestmark = [pytest.mark.any_backend, pytest.mark.slow, pytest.mark.thinned("jax", "torch")]
SOURCE, TARGET = pad([[5, 6, 7, 8, 9, 4, 3], [7, 7, 3]]), pad([[2, 4, 5, 6], [2, 8]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"norm_placement": "pre", "scale_embeddings": True, "num_decoder_layers": 2},
        {"target_vocabulary_size": 9},
        {"target_vocabulary_size": 9, "tie_embeddings": False},
    ],
)
def test_equals_the_formulas(options):
    model = randomize(small_transformer(**options))
    tables = {layer.name: layer.get_weights()[0] for layer in model.layers if "embed" in layer.name}
    source_table = tables["embedding"]
    target_table = tables.get("decoder_embedding", source_table)
    scale = 4 if options.get("scale_embeddings") else 1
    source, target = SOURCE[:1], TARGET[:1]
    context = formulas.stack(
        model.encoder, scale * source_table[source] + formulas.positions(7, 16)
    )
    x = scale * target_table[target] + formulas.positions(4, 16)
    hidden = formulas.stack(model.decoder, x, context, causal=True)
    assert len(tables) == 1 + ("target_vocabulary_size" in options) + ("tie_embeddings" in options)
    assert_close(model((source, target)), hidden @ tables.get("output_embedding", target_table).T)


@pytest.fixture(scope="module")
def model():
    return randomize(small_transformer(num_layers=2))


@pytest.mark.only_on("tensorflow", "torch")
def test_padded_equals_unpadded(model):
    alone = model({"source_ids": SOURCE[1:, :3], "target_ids": TARGET[1:, :2]})
    assert_close(array(model((SOURCE, TARGET)))[1:, :2], alone)


@pytest.mark.only_on("tensorflow", "torch")
def test_base_preset_has_the_papers_weights():
    model = ktb.models.Transformer.from_preset("base", vocabulary_size=100)
    attention, norm, ffn = 4 * (512 * 512 + 512), 2 * 512, 2 * 512 * 2048 + 2048 + 512
    blocks = (attention + ffn + 2 * norm) + (2 * attention + ffn + 3 * norm)
    assert model.count_params() == 100 * 512 + 6 * blocks


def test_the_fast_preset_moves_blocks_from_the_decoder_to_the_encoder():
    model = ktb.models.Transformer.from_preset("tiny-fast", vocabulary_size=9, hidden_dim=8)
    assert (len(model.encoder.blocks), len(model.decoder.blocks)) == (6, 2)
    with pytest.raises(ValueError, match="'tiny-fast'"):
        ktb.models.CausalLM.from_preset("tiny-fast", vocabulary_size=9)


def test_summary_shows_each_part_before_any_call():
    lines = []
    small_transformer().summary(print_fn=lambda line, **_: lines.append(line))
    text = "\n".join(lines)
    assert "encoder (Encoder)" in text and "decoder (Decoder)" in text
    assert "(None, None, 16)" in text and "?" not in text and "unbuilt" not in text


@tensorflow_only
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_reloads_compiled_in_a_new_process_on_either_backend(tmp_path, backend):
    model = randomize(
        small_transformer(target_vocabulary_size=10, tie_embeddings=False, dropout=0.1)
    )
    model.compile()
    model.optimizer.build(model.trainable_variables)
    model.optimizer.iterations.assign(7)
    model.save(tmp_path / "model.keras")
    script = f"""
import json, sys, warnings, keras, numpy as np, keras_transformer_blocks
warnings.simplefilter("error", UserWarning)
model = keras.saving.load_model("model.keras")
inputs = np.array({SOURCE.tolist()}), np.array({TARGET.tolist()})
logits = np.asarray(model(inputs)).tolist()
print(json.dumps([logits, int(model.optimizer.iterations), "tensorflow_text" in sys.modules]))
"""
    output = run_python("-c", script, cwd=tmp_path, KERAS_BACKEND=backend)
    logits, steps, imported_text_ops = json.loads(output)
    assert_close(np.array(logits), model((SOURCE, TARGET)))
    assert steps == 7 and not imported_text_ops


def test_works_as_a_layer_in_a_functional_model(model):
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    outer = keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(model(inputs)))
    assert_close(array(outer([SOURCE, TARGET]))[1], array(model((SOURCE, TARGET)))[1, :2].mean(0))


@tensorflow_only
def test_export_takes_any_batch_and_length(tmp_path):
    import tensorflow as tf

    model = small_transformer(dropout=0.1)
    model.export(tmp_path / "export", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "export")
    assert_close(loaded.serve((SOURCE, TARGET)), model((SOURCE, TARGET)))
    source, target = SOURCE[:1, :2], TARGET[:1, :3]
    served = loaded.signatures["serving_default"](source_ids=source, target_ids=target)
    assert_close(served["output_0"], model((source, target)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small_transformer()(SOURCE), r"a pair, `\(source_ids, target_ids\)`"),
        (lambda: small_transformer()({"source": SOURCE, "target": TARGET}), "takes the keys"),
        (lambda: small_transformer()((SOURCE[0], TARGET[0])), r"shape \(batch, length\)"),
        (lambda: small_transformer()((SOURCE, TARGET[:1])), "same number of rows"),
        (lambda: small_transformer(vocabulary_size=6)((SOURCE, TARGET)), "outside the vocabulary"),
        (lambda: small_transformer(num_heads=3), "cannot be divided"),
        (lambda: small_transformer(tie_embedding=False), "Did you mean `tie_embeddings`"),
        (lambda: small_transformer(end_id=12), "`end_id=12` is outside"),
        (lambda: ktb.models.Transformer.from_preset("huge", vocabulary_size=9), "'tiny', 'small'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
