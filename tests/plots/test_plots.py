"""The data that each picture draws, against formulas and the models' own results."""

import io
import sys

import keras
import matplotlib.pyplot as plt
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.cli.main import run
from keras_transformer_blocks.training import recorder
from tests.helpers import array, floats, log_softmax, randomize, small_transformer
from tests.pretrained.agreement import CHECKPOINTS


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def images(figure):
    return [np.asarray(image.get_array()) for axes in figure.axes for image in axes.images]


def ticks(labels):
    return [label.get_text() for label in labels]


def test_positions_are_the_formulas():
    angles = np.arange(5)[:, None] / 10000 ** (np.arange(4) / 4)
    (waves,) = images(ktb.plots.positions(length=5, hidden_dim=8))
    np.testing.assert_allclose(waves[:, ::2], np.sin(angles), atol=1e-6)
    np.testing.assert_allclose(waves[:, 1::2], np.cos(angles), atol=1e-6)
    (turns,) = images(ktb.plots.positions(small_transformer(position="rotary"), length=5))
    np.testing.assert_allclose(turns, np.hstack([np.cos(angles), np.sin(angles)]), atol=1e-6)
    figure = ktb.plots.positions("alibi", length=3)
    np.testing.assert_allclose(
        images(figure)[0], -np.outer(0.5 ** np.arange(1, 9), [2, 1, 0, 1, 2])
    )
    assert figure.axes[0].get_xlim() == (-2.5, 2.5)


def test_positions_show_a_models_own_table():
    model = small_transformer(position="learned", max_length=9)
    (table,) = images(ktb.plots.positions(model))
    np.testing.assert_array_equal(table, array(model.encoder.added_positions.embeddings))


def test_a_new_layer_is_drawn_as_untrained_and_stays_unbuilt():
    layer = ktb.layers.LearnedPositionalEncoding()
    assert "untrained" in ktb.plots.positions(layer).axes[0].get_title() and not layer.built


def test_masks_are_their_definitions():
    query, key = np.indices((6, 6))
    causal = key <= query
    expected = [causal, key < 4, causal & (query - key < 3), causal & (query // 2 == key // 2)]
    np.testing.assert_array_equal(images(ktb.plots.mask(length=6, sliding_window=3)), expected)


def test_a_models_scores_are_the_softmax_of_its_queries_and_keys():
    model = randomize(small_transformer(position=None, num_decoder_layers=2))
    source, target = np.array([[5, 6, 7, 0]]), np.array([[2, 8, 9]])
    found = {kind: array(v) for kind, v in model.attention_scores((source, target)).items()}
    attention, x = model.encoder.blocks[0].self_attention, model.embedding(source)
    queries, keys = (
        array(dense(x))[0].reshape(4, 2, 8).transpose(1, 0, 2)
        for dense in (attention.query_dense, attention.key_dense)
    )
    expected = np.exp(log_softmax((queries @ keys.transpose(0, 2, 1))[..., :3] / np.sqrt(8)))
    np.testing.assert_allclose(found["encoder"][0, 0, ..., :3], expected, atol=1e-5)
    assert found["cross"].shape == (1, 2, 2, 3, 4) and not found["cross"][..., 3].any()
    assert found["masked"].shape == (1, 2, 2, 3, 3) and not np.triu(found["masked"], 1).any()


def test_attention_draws_the_scores_of_the_tasks_own_translation(translator):
    text = "The dog sees a cat."
    found, figure = translator.attention_scores(text), ktb.plots.attention(translator, text)
    expected = [
        head for kind in ("encoder", "masked", "cross") for head in found[kind]["scores"][-1]
    ]
    assert len(images(figure)) == len(expected) == 12
    list(map(np.testing.assert_array_equal, images(figure), expected))
    cross = figure.axes[8]
    assert ticks(cross.get_xticklabels()) == ["The", "dog", "sees", "a", "cat", ".", "<end>"]
    assert " ".join(ticks(cross.get_yticklabels())) == "<start> Der Hund sieht eine Katze ."
    (mean,) = images(ktb.plots.attention(translator, text, kind="cross", heads="mean"))
    np.testing.assert_allclose(mean, found["cross"]["scores"][0].mean(axis=0))


def test_many_heads_wrap_and_the_pieces_of_a_word_are_marked(tokenizer):
    model = small_transformer(tokenizer.vocabulary_size, num_heads=6, head_dim=2)
    task = ktb.tasks.Translator(model, tokenizer)
    figure = ktb.plots.attention(task, "dogq", "Hund", kind="encoder")
    assert [axes.get_title()[-1] for axes in figure.axes if axes.images] == list("012345")
    assert ticks(figure.axes[4].get_yticklabels()) == ["dog", "·q", "<end>"]


def test_tokens_are_drawn_as_typed():
    text = "$$ $^$ <<\n"
    task = ktb.tasks.TextGenerator.from_examples([text] * 50, hidden_dim=16, num_layers=1)
    figure = ktb.plots.attention(task, " " + text, heads=[0])
    labels = ticks(figure.axes[0].get_xticklabels())
    assert "".join(labels) == r"\n$$$^$<<\n" and "$$" in labels
    figure.savefig(io.BytesIO())  # as a formula, `$$` would not parse


@pytest.mark.parametrize(
    ("name", "kinds", "first", "last"),
    [
        ("t5", ["encoder", "masked", "cross"], None, "</s>"),
        ("gpt2", ["masked"], None, None),
        ("bert-fill-mask", ["encoder"], "[CLS]", "[SEP]"),
    ],
)
def test_imported_models_have_scores_with_their_tokens(name, kinds, first, last):
    task = ktb.pretrained.load(CHECKPOINTS / name)
    found = task.attention_scores("the [MASK] dog", "the" if name == "t5" else None)
    assert list(found) == kinds
    for each in found.values():
        assert each["scores"].shape[2:] == (len(each["queries"]), len(each["keys"]))
        np.testing.assert_allclose(each["scores"].sum(-1), 1, atol=1e-5)
    keys = found[kinds[0]]["keys"]
    assert first in (None, keys[0]) and last in (None, keys[-1]) and "dog" in "".join(keys)
    assert ("[MASK]" in keys) == (name == "bert-fill-mask")


def test_history_draws_each_steps_loss_and_rate_and_each_validation(pairs, tmp_path):
    texts, running = [source for source, _ in pairs[:60]], []
    task = ktb.tasks.TextGenerator.from_examples(texts, hidden_dim=16, num_layers=1, max_length=16)
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: running.append(
            (logs["loss"], float(task.model.optimizer.learning_rate))
        )
    )
    fitted = task.fit(texts, texts, epochs=2, batch_tokens=128, callbacks=[watch], verbose=False)
    task.save(tmp_path)
    loss, *_, rate = ktb.plots.history(tmp_path).axes
    (steps, losses), validation = (line.get_data() for line in loss.lines)
    assert list(steps) == list(range(1, len(running) + 1))
    assert np.reshape(losses, (2, -1)).mean(1) == pytest.approx(fitted.history["loss"], rel=1e-4)
    assert list(map(list, validation)) == [[len(steps) / 2, len(steps)], fitted.history["val_loss"]]
    assert list(rate.lines[0].get_ydata()) == [value for _, value in running]
    by_epoch = ktb.plots.history(fitted).axes[0].lines[0].get_xydata()
    assert by_epoch.tolist() == [[n, value] for n, value in enumerate(fitted.history["loss"], 1)]


def test_a_long_run_of_short_rounds_is_recorded_to_its_end(monkeypatch):
    monkeypatch.setattr(recorder, "_POINTS", 2)
    task = ktb.tasks.TextGenerator.from_examples("one two", hidden_dim=16, num_layers=1)
    task.fit("one two", epochs=9, verbose=False)
    assert [record["step"] for record in task.history] == list(range(1, 10))


def test_the_landscape_is_the_loss_along_filter_normalized_directions():
    model = randomize(keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)]))
    model.compile(loss="mse")
    (kernel, bias), x, y, visited = model.get_weights(), floats(9, 4), floats(9, 3), []
    evaluate = model.evaluate
    model.evaluate = lambda **data: visited.append(model.get_weights()) or evaluate(**data)
    (drawn,) = images(ktb.plots.landscape(model, x, y, points=3, radius=0.5, verbose=False))
    first, second = visited[5][0] - kernel, visited[7][0] - kernel
    for direction in (first, second):
        lengths = np.linalg.norm(direction, axis=0)
        np.testing.assert_allclose(lengths, 0.5 * np.linalg.norm(kernel, axis=0), rtol=1e-4)
    expected = [
        [np.mean((x @ (kernel + a * first + b * second) + bias - y) ** 2) for a in (-1, 0, 1)]
        for b in (-1, 0, 1)
    ]
    np.testing.assert_allclose(drawn, expected, rtol=1e-4)
    assert not np.allclose(first, second) and (model.get_weights()[0] == kernel).all()
    with pytest.raises(Exception, match="incompatible"):
        ktb.plots.landscape(model, floats(9, 5), y, verbose=False)
    assert (model.get_weights()[0] == kernel).all()


@pytest.fixture
def command(translator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    translator.save("run")
    (tmp_path / "test.tsv").write_text("The dog sees a cat.\tDer Hund sieht eine Katze.\n")
    return lambda words: run(["plot", *words.split()])


@pytest.mark.parametrize(
    "words",
    [
        "positions run",
        "mask --kind packed",
        "attention run --text dog --target Hund --layers all --heads 0 -1",
        "history run",
        "landscape run --test test.tsv --points 3",
    ],
)
def test_each_command_writes_a_picture(command, words):
    assert command(f"{words} --out new/picture.png") == 0
    assert plt.imread("new/picture.png").std() > 0.05


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("mask --out picture.txt", "picture format"),
        ("attention run --text dog --layers 1 --out a.png", "`--layers` may be at most 0"),
        (f"attention run --text {'dog,' * 99} --out a.png", "more than the run's 40 tokens"),
        ("positions run --hidden-dim 8 --out a.png", "`--hidden-dim` is the model"),
    ],
)
def test_a_mistake_is_named(command, capsys, words, message):
    assert command(words) == 2 and message in capsys.readouterr().err


def test_missing_matplotlib_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    assert run(["plot", "mask", "--out", "a.png"]) == 2
    assert 'pip install ".[plots]"' in capsys.readouterr().err
