"""A run that is broken off, and what it leaves."""

import contextlib
import json
import shutil
import signal
import threading
import zipfile

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.runs import autosave
from keras_transformer_blocks.runs.checkpoint import Checkpoint
from keras_transformer_blocks.runs.resuming import check_same_examples
from tests.helpers import assert_same_weights, largest_file
from tests.release.store import STORED

SMALL = {"hidden_dim": 16, "num_layers": 1, "num_heads": 2, "intermediate_dim": 16}
RUN = {"epochs": 3, "batch_tokens": 256, "seed": 1, "verbose": False}
T, slow = ktb.tasks, pytest.mark.slow


def new(kind, examples, **options):
    keras.utils.set_random_seed(0)
    return kind.from_examples(examples, **SMALL, **options)


def at_call(hook, number, action):
    calls = []

    def count(*_, **__):
        calls.append(None)
        if len(calls) == number:
            action()

    callback = keras.callbacks.Callback()
    setattr(callback, hook, count)
    return callback


def break_off(task, *examples, hook="on_train_batch_end", number=2, **arguments):
    terminate = at_call(hook, number, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.warns(UserWarning, match="holds the run"), pytest.raises(SystemExit, match="143"):
        task.fit(*examples, callbacks=[terminate], **arguments)


def resume(folder, *examples, **arguments):
    task = ktb.load(folder / "checkpoint.zip")
    return task, task.fit(*examples, folder=folder, resume=True, verbose=False, **arguments)


def change_record(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(record := json.loads(members["checkpoint.json"]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**members, "checkpoint.json": json.dumps(record)}.items():
            archive.writestr(name, content)


@pytest.fixture(scope="module")
def labeled(pairs):
    return [(source, "dog" in source) for source, _ in pairs[:60]]


@pytest.fixture(scope="module")
def broken_once(labeled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    break_off(new(T.TextClassifier, labeled), labeled, folder=folder, **RUN)
    return (folder / "checkpoint.zip").read_bytes()


@pytest.fixture
def broken(broken_once, tmp_path):
    (tmp_path / "checkpoint.zip").write_bytes(broken_once)
    return tmp_path


@pytest.mark.slow
@pytest.mark.eager
def test_breaks_in_a_round_and_in_validation_leave_no_trace(labeled, tmp_path, monkeypatch):
    corpus = labeled[:50], labeled[50:]
    unbroken = new(T.TextClassifier, labeled)
    expected = unbroken.fit(*corpus, **RUN).history
    task = new(T.TextClassifier, labeled)
    break_off(task, *corpus, hook="on_test_batch_end", number=1, folder=tmp_path, **RUN)
    break_off(new(T.TextClassifier, labeled), *corpus, folder=tmp_path, resume=True, **RUN)
    encoded, encode = [], T.TextClassifier._encode
    monkeypatch.setattr(
        T.TextClassifier, "_encode", lambda *both: encoded.append(None) or encode(*both)
    )
    task, history = resume(tmp_path, *corpus)
    assert len(encoded) == 1  # the validation examples; the others' ids are in the cache
    assert history.history["val_loss"] == expected["val_loss"] and history.epoch == [0, 1, 2]
    assert_same_weights(task.model, unbroken.model)
    assert_same_weights(ktb.load(tmp_path).model, unbroken.model)
    assert not list(tmp_path.glob(".*"))


@slow
@pytest.mark.parametrize("case", ["generate", "fill-mask", "lora"])
def test_random_batches_and_adapters_resume_exactly(pairs, tmp_path, case):
    texts = [source for source, _ in pairs[:100]]

    def make():
        task = new(T.MaskFiller if case == "fill-mask" else T.TextGenerator, texts)
        return task.from_task(task, texts, lora_rank=2) if case == "lora" else task

    (unbroken := make()).fit(texts, **RUN)
    break_off(make(), texts, number=7, folder=tmp_path, **RUN)
    assert_same_weights(resume(tmp_path, texts)[0].model, unbroken.model)


@slow
@pytest.mark.xla
@pytest.mark.release
def test_a_translator_with_two_shapes_muon_and_rising_dropout_resumes_exactly(pairs, tmp_path):
    examples = [*pairs[:400], *[("a dog " * 30, "ein Hund " * 30)] * 3]
    run = {**RUN, "epochs": 2, "batch_tokens": 64}
    (unbroken := new(T.Translator, examples)).fit(examples, **run)
    before_the_long_batch = int(unbroken.model.optimizer.iterations) // 2 + 1  # in the second pass
    break_off(
        new(T.Translator, examples), examples, number=before_the_long_batch, folder=tmp_path, **run
    )
    assert_same_weights(resume(tmp_path, examples)[0].model, unbroken.model)


@slow
@pytest.mark.eager
def test_a_timed_run_keeps_its_clock_and_a_finished_one_can_go_on(labeled, tmp_path):
    def position():
        with zipfile.ZipFile(tmp_path / "checkpoint.zip") as archive:
            return json.loads(archive.read("checkpoint.json"))["position"]

    task = new(T.TextClassifier, labeled)
    with pytest.warns(UserWarning, match="no checkpoint yet, so training starts from the begin"):
        task.fit(labeled, minutes=0.01, folder=tmp_path, resume=True, verbose=False)
    finished = position()
    assert_same_weights(resume(tmp_path, labeled)[0].model, task.model)
    assert position() == finished and finished["seconds"] >= 0.6
    resume(tmp_path, labeled, minutes=(finished["seconds"] + 1e-6) / 60)
    assert position()["steps"] == finished["steps"] + 2  # the first step is off the clock


def test_an_unfinished_run_loads_with_a_warning_and_is_not_overwritten(broken, labeled):
    with pytest.warns(UserWarning, match="unfinished"):
        task = ktb.load(broken)
    assert task.predict(["A dog."])[0] in task.labels
    for write in (lambda: task.save(broken), lambda: task.fit(labeled, folder=broken)):
        with pytest.raises(FileExistsError, match=r"unfinished run.*--resume"):
            write()
    task.save(broken, overwrite=True)
    assert not (broken / "checkpoint.zip").exists()


@pytest.mark.parametrize("ending", [ZeroDivisionError, KeyboardInterrupt])
def test_a_checkpoint_is_overwritten_only_by_a_whole_one(broken, broken_once, labeled, ending):
    def end():
        raise ending

    task, path = new(T.TextClassifier, labeled), broken / "checkpoint.zip"
    with pytest.raises(ending):
        task.fit(
            labeled, folder=broken, overwrite=True, callbacks=[at_call("on_train_begin", 1, end)]
        )
    assert path.read_bytes() == broken_once


@pytest.mark.only_on("jax")
@pytest.mark.parametrize(
    ("at_step", "signals", "error"),
    [
        (1, 1, KeyboardInterrupt),
        (2, 1, KeyboardInterrupt),
        (2, 2, KeyboardInterrupt),
        (2, 0, MemoryError),
    ],
)
def test_a_step_that_is_broken_off_leaves_weights(labeled, monkeypatch, at_step, signals, error):
    """The step only does what JAX does to its arguments, which spares compiling it."""
    task, steps = new(T.TextClassifier, labeled), []
    before = [weight.copy() for weight in task.model.get_weights()]

    def step(state, batches):
        steps.append(next(batches))
        after = keras.tree.map_structure(lambda value: value + 1, state)
        keras.tree.map_structure(lambda value: value.delete(), state)
        if len(steps) == at_step:
            with (
                contextlib.suppress(KeyboardInterrupt) if at_step == 1 else contextlib.nullcontext()
            ):
                for _ in range(signals):
                    signal.raise_signal(signal.SIGINT)
            if not signals:
                raise RuntimeError("RESOURCE_EXHAUSTED")
        return {"loss": 1.0}, after

    monkeypatch.setattr(
        type(task.model),
        "make_train_function",
        lambda model: setattr(model, "train_function", step),
    )
    with pytest.raises(error):
        task.fit(labeled, **RUN)
    assert len(steps) == at_step
    for old, now in zip(before, task.model.get_weights(), strict=True):
        np.testing.assert_allclose(now, old + (at_step if signals == 1 else 0), atol=1e-6)
    assert all(np.isfinite(each.numpy()).all() for each in task.model.optimizer.variables)


def test_an_older_translators_validation_may_lose_its_leaked_pairs(tmp_path):
    path = shutil.copytree(STORED / "format-2" / "unfinished", tmp_path / "run") / "checkpoint.zip"
    change_record(path, lambda record: record["examples"].update(validation="of other pairs"))
    with path.open("rb") as file:
        start = Checkpoint(file, path)
    assert start.state.extras["exposure"] > 0 and start.state.best_cost is not None
    with pytest.warns(UserWarning, match="earlier scores no longer count"):
        check_same_examples(start, "validation", "new")
    assert start.state.best_cost is None
    start.record["format_version"] = 3
    with pytest.raises(ValueError, match="not the validation examples"):
        check_same_examples(start, "validation", "new")


def test_a_refused_fit_leaves_the_model_as_it_was(labeled):
    (task := new(T.TextClassifier, labeled)).model.compile(optimizer := keras.optimizers.SGD())
    with pytest.raises(ValueError, match="class_weight"):
        task.fit(labeled, class_weight={"no such label": 2})
    assert task.model.optimizer is optimizer


def test_other_examples_settings_or_models_are_refused(broken, broken_once, labeled):
    for examples, arguments, message in [
        ([labeled[::-1]], {}, "not the training examples"),
        ([labeled, labeled], {}, "not the validation examples"),
        ([labeled], {"seed": 2}, "cannot change `seed` from 1 to 2"),
        ([labeled], {"minutes": 2}, "counts epochs"),
    ]:
        with pytest.raises(ValueError, match=message):
            resume(broken, *examples, **arguments)
    with pytest.raises(ValueError, match="another model"):
        new(T.TextClassifier, labeled, activation="tanh").fit(labeled, folder=broken, resume=True)
    assert (broken / "checkpoint.zip").read_bytes() == broken_once


@pytest.mark.filterwarnings("ignore:.*holds the run up to step 2")
@pytest.mark.parametrize("cause", ["disk", "nan"])
@pytest.mark.eager
def test_a_full_disk_or_a_nan_leaves_the_last_checkpoint(
    broken, broken_once, labeled, monkeypatch, cause
):
    monkeypatch.setattr(autosave, "_SECONDS_APART", 0)
    task = ktb.load(broken / "checkpoint.zip")
    weight = task.model.weights[0]
    with contextlib.ExitStack() as stack:
        action, error, message = {
            "disk": (lambda: stack.enter_context(largest_file(9999)), OSError, "intact.*disk full"),
            "nan": (lambda: weight.assign(weight * np.nan), FloatingPointError, "not finite"),
        }[cause]
        callbacks = [at_call("on_train_batch_end", 1, action)]
        with pytest.raises(error, match=message):
            task.fit(labeled, folder=broken, resume=True, callbacks=callbacks, verbose=False)
    assert (broken / "checkpoint.zip").read_bytes() == broken_once
    assert not list(broken.glob(".draft*"))


@slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_diverged_run_has_a_way_on(labeled, tmp_path, monkeypatch):
    monkeypatch.setattr(autosave, "_LARGEST_SHARE", 1e9)
    run = {**RUN, "epochs": 99, "folder": tmp_path}
    with pytest.raises(
        FloatingPointError, match=r"diverged too. Start anew.*rate below 100 \(the default is 0"
    ):
        new(T.TextClassifier, labeled).fit(labeled, learning_rate=100, **run)
    with pytest.raises(ValueError, match=r"have diverged. Start anew, with `--overwrite`"):
        resume(tmp_path, labeled, learning_rate=1e-3)
    history = new(T.TextClassifier, labeled).fit(labeled, overwrite=True, **{**run, "epochs": 2})
    assert history.history["loss"][-1] < 1


@slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.eager
def test_a_run_whose_loss_blows_up_is_not_finished(labeled, tmp_path):
    with pytest.raises(FloatingPointError, match=r"diverged.*rate below 100"):
        new(T.TextClassifier, labeled).fit(labeled, learning_rate=100, folder=tmp_path, **RUN)
    assert not (tmp_path / "model.keras").exists()


@slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.eager
def test_a_run_goes_on_from_sound_weights_after_a_nan(broken, labeled):
    task = ktb.load(broken / "checkpoint.zip")
    weight = task.model.weights[0]
    spoil = at_call("on_train_batch_end", 1, lambda: weight.assign(weight * np.nan))
    with pytest.raises(FloatingPointError, match="Go on from step 2 with `--resume` and a learn"):
        task.fit(labeled, folder=broken, resume=True, callbacks=[spoil], verbose=False)
    assert resume(broken, labeled, learning_rate=1e-4)[1].history["loss"][-1] < 1


def test_a_damaged_or_newer_checkpoint_is_named(broken, broken_once):
    path, middle = broken / "checkpoint.zip", broken_once.index(b"model/0.npy") + 500
    for content in (
        b"",
        broken_once[:-99],
        broken_once[:middle] + b"?" + broken_once[middle + 1 :],
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"checkpoint\.zip is damaged"):
            ktb.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("checkpoint.json", '{"format_version": 99}')
    with pytest.raises(ValueError, match=r"has format 99.*Upgrade"):
        ktb.load(path)


def test_a_checkpoint_with_code_is_refused(broken):
    with pytest.warns(UserWarning, match="lambda"):
        code = keras.saving.serialize_keras_object(lambda x: x)
    path = broken / "checkpoint.zip"
    change_record(path, lambda record: record["model"]["config"].update(activation=code))
    with pytest.raises(ValueError, match="lambda"):
        ktb.load(path)


def test_a_folder_has_one_writer(translator, tmp_path, monkeypatch):
    errors, save = [], translator.tokenizer.save

    def write_too():
        try:
            translator.save(tmp_path, overwrite=True)
        except OSError as error:
            errors.append(str(error))

    def save_beside_another(path):
        (other := threading.Thread(target=write_too)).start()
        other.join()
        save(path)

    monkeypatch.setattr(translator.tokenizer, "save", save_beside_another)
    translator.save(tmp_path)
    assert len(errors) == 1 and "Another process is writing" in errors[0]
