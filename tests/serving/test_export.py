import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import keras_transformer_blocks as ktb
from keras_transformer_blocks import folders
from keras_transformer_blocks.serving import graph_check
from keras_transformer_blocks.serving.export import Signature, export_version
from tests.helpers import largest_file, python_blocks, small_transformer
from tests.serving.client import BAD, rows_of, serve, warmup_requests

GOOD = [
    "The dog sees a cat.",
    "I know that two small birds have fed the king.",
    "A cow can call a man.",
]


@pytest.fixture(scope="module")
def exported(translator, tmp_path_factory):
    """Moved away from where it was written, with its run folder deleted."""
    origin, elsewhere = tmp_path_factory.mktemp("origin"), tmp_path_factory.mktemp("elsewhere")
    translator.save(origin / "run")
    folder = ktb.load(origin / "run").export(origin / "serving").rename(elsewhere / "1")
    shutil.rmtree(origin)
    return folder


@pytest.fixture(scope="module")
def replies(translator, exported):
    sources, targets = [*GOOD, *BAD.values()], [*translator.predict(GOOD), *BAD.values()]
    requests = {
        "mixed": ("serving_default", {"text": sources}),
        "no rows": ("serving_default", {"text": []}),
        "score": ("score", {"source": sources, "target": targets}),
        "score no rows": ("score", {"source": [], "target": []}),
        **{text: ("serving_default", {"text": [text]}) for text in sources},
        **{f"warm-up {request[0]}": request for request in warmup_requests(exported)},
    }
    return {name: rows_of(reply) for name, reply in serve({exported: requests})[exported].items()}


def test_the_server_answers_as_the_task_does(translator, replies):
    assert replies["mixed"][0]["text"] == "Der Hund sieht eine Katze."
    for served, own in zip(replies["mixed"], translator.predict_details(GOOD), strict=False):
        assert served == pytest.approx(own, abs=1e-4)


def test_a_huge_request_is_refused(exported):
    signatures = tf.saved_model.load(str(exported)).signatures
    for limit, rows, text in [
        ("10,000 rows", 10_001, GOOD[0]),
        ("30,000 sentences", 31, "a\n" * 1000),
        ("30,000 sentences", 31, "A b. C<p>d。" * 400),
        ("20,000,000 bytes", 41, "a" * 600_000),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"at most {limit}"):
            signatures["serving_default"](text=tf.fill([rows], text))
    (example,) = (rows for name, rows in warmup_requests(exported) if name == "with_options")
    rows = {name: tf.fill([2000], values[0]) for name, values in example.items()}
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"4,000,000 new tokens.*\[4096000\]"):
        signatures["with_options"](**rows | {"max_new_tokens": tf.fill([2000], 2**31 - 1)})


def test_the_serving_page_runs_an_export_without_a_server(exported, tmp_path, monkeypatch, capsys):
    shutil.copytree(exported, tmp_path / "serving/en-de/1")
    monkeypatch.chdir(tmp_path)
    exec(python_blocks("docs/serving.md")[-1], {})
    assert "Hund" in capsys.readouterr().out


def test_signatures_can_be_left_out(translator, tmp_path):
    with pytest.raises(ValueError, match="some of serving_default, with_options, score; got"):
        translator.export(tmp_path, signatures=["scores"])
    folder = translator.export(tmp_path, signatures=["score"])
    assert list(tf.saved_model.load(folder).signatures) == ["score"]
    assert [name for name, _ in warmup_requests(folder)] == ["score"]


def test_a_full_disk_leaves_no_version(tokenizer, tmp_path):
    model = ktb.models.SequenceClassifier(tokenizer.vocabulary_size, 16, 1, 2, 16)
    with pytest.raises(OSError, match="disk full"), largest_file(1000):
        ktb.tasks.TextClassifier(model, tokenizer, ["a", "b"]).export(tmp_path)
    assert not list(tmp_path.iterdir())


def test_no_row_changes_another(replies):
    for text, row in zip([*GOOD, *BAD.values()], replies["mixed"], strict=True):
        assert row == pytest.approx(replies[text][0], abs=1e-3)


def test_bad_rows_are_repaired_or_flagged(translator, replies):
    rows = dict(zip(BAD, replies["mixed"][len(GOOD) :], strict=True))
    whole = {"truncated": False, "reason": ""}
    assert rows["empty"] == rows["blank"] == {"text": "", "score": 0, **whole}
    assert rows["long"]["truncated"] and rows["huge"]["truncated"]
    assert rows["huge"]["reason"] == "long sentence"
    (repaired,) = translator.predict_details(["The dog\ufffd\ufffd sees a cat."])
    assert rows["invalid"] == pytest.approx(repaired, abs=1e-3)
    assert replies["no rows"] == replies["score no rows"] == []


def test_score_gives_the_log_probability_that_the_search_found(replies):
    for scored, found in zip(replies["score"][: len(GOOD) + 2], replies["mixed"], strict=False):
        expected = {"score": found["score"], "truncated": False, "reason": ""}
        assert scored == pytest.approx(expected, abs=1e-3)
    flags = dict(zip(BAD, (row["truncated"] for row in replies["score"][len(GOOD) :]), strict=True))
    assert {name for name, flag in flags.items() if flag} == {"long", "huge"}


def test_each_signature_has_a_warmup_request_that_runs(replies):
    assert replies["warm-up serving_default"] and replies["warm-up score"]


def test_serving_default_has_one_input_and_each_weight_is_stored_once(translator, exported):
    signature = tf.saved_model.load(exported).signatures["serving_default"]
    assert signature.structured_input_signature[1] == {
        "text": tf.TensorSpec([None], tf.string, "text")
    }
    assert set(signature.structured_outputs) == {"text", "score", "truncated", "reason"}
    stored = tf.train.list_variables(str(exported / "variables" / "variables"))
    assert sum(np.prod(shape) for _, shape in stored if shape) == translator.model.count_params()


def test_a_mixed_precision_model_exports_in_float32_with_greedy_search(translator, tmp_path):
    model = ktb.models.Transformer.from_config(
        {**translator.model.get_config(), "dtype": "mixed_float16"}
    )
    model.set_weights(translator.model.get_weights())
    loaded = tf.saved_model.load(
        ktb.tasks.Translator(model, translator.tokenizer).export(
            tmp_path, beams=1, signatures=["serving_default"]
        )
    )
    outputs = loaded.signatures["serving_default"](text=tf.constant(GOOD))
    reply = {
        **{name: rows.numpy() for name, rows in outputs.items()},
        **{name: map(bytes.decode, outputs[name].numpy()) for name in ("text", "reason")},
    }
    for served, own in zip(rows_of(reply), translator.predict_details(GOOD, beams=1), strict=True):
        assert served == pytest.approx(own, abs=1e-4)


def export_function(directory, function):
    return export_version(
        directory, {"serving_default": Signature(function, {"text": ["a"]})}, keras.Sequential(), []
    )


def lengths(text):
    return {"length": tf.strings.length(text)}


def with_xla(text):
    return {"length": tf.function(lambda x: x * 2, jit_compile=True)(tf.strings.length(text))}


def with_python(text):
    return {"text": tf.ensure_shape(tf.py_function(lambda x: x, [text], tf.string), [None])}


def with_xla_op(text):
    update = keras.ops.slice_update(tf.strings.length(text), [0], tf.constant([1]))
    return {"length": tf.ensure_shape(update, [None])}


def test_versions_count_up_and_are_readable_by_the_servers_user(tmp_path):
    assert export_function(tmp_path, lengths) == tmp_path / "1"
    (tmp_path / "9").mkdir()
    folder = export_function(tmp_path, lengths)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "10", "9"]
    assert folder.stat().st_mode == (tmp_path / "9").stat().st_mode
    with pytest.raises(ValueError, match="itself one version"):
        export_function(folder, lengths)


def test_what_a_killed_export_left_is_cleared_and_nothing_else(tmp_path):
    (folders.new_working_folder(tmp_path, ".unfinished") / "model").mkdir()
    (tmp_path / ".unfinished-notes").mkdir()
    export_function(tmp_path, lengths)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".unfinished-notes", "1"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (with_xla, "jit_compile=True"),
        (with_xla_op, "XLA"),
        (with_python, "EagerPyFunc calls Python"),
        (lambda text: {"count": tf.size(text)}, "`count` of `serving_default` has no batch axis"),
        (lambda text: {"x": tf.zeros_like(text, tf.float16)}, "16-bit"),
        (lambda text: {"words": tf.strings.split(text).to_tensor()}, "`words` has the shape"),
    ],
)
def test_what_the_server_lacks_is_refused_and_leaves_no_folder(tmp_path, function, message):
    with pytest.raises(ValueError, match=message):
        export_function(tmp_path, function)
    assert not list(tmp_path.iterdir())


def meta_graph_of(folder):
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    return saved.meta_graphs[0]


def test_an_op_that_is_not_linked_is_refused(exported, monkeypatch):
    monkeypatch.setattr(graph_check, "_TEXT_OPS", set())
    with pytest.raises(ValueError, match="SentencepieceTokenizeOp is not linked"):
        graph_check.check_servable(meta_graph_of(exported))


def test_the_logits_export_passes_the_check_in_mixed_precision(tmp_path):
    small_transformer(dtype="mixed_float16").export(tmp_path, verbose=False)
    assert graph_check.check_servable(meta_graph_of(tmp_path)) is None


@pytest.mark.slow
def test_the_stand_in_fails_on_xla_as_the_server_does(tmp_path):
    function = tf.function(with_xla).get_concrete_function(tf.TensorSpec([None], tf.string, "text"))
    tf.saved_model.save(tf.Module(), tmp_path, function)
    with pytest.raises(RuntimeError, match="XLA compilation disabled"):
        serve({tmp_path: {"one": ("serving_default", {"text": ["a"]})}})
