"""One side of `beside_commit`. For each line that it reads, it times a piece of work."""

import contextlib
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed import work


def for_each_line(function) -> None:
    for line in sys.stdin:
        started = time.perf_counter()
        texts = function(json.loads(line))
        seconds = time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(json.dumps({"seconds": seconds, "texts": texts, "gigabytes": peak}), flush=True)


def export(folder: Path, quantize: str | None = None) -> None:
    import keras_transformer_blocks as ktb

    task = ktb.pretrained.load(work.T5, prefix=work.PREFIX)
    task.export(folder / "translator", beams=work.BEAMS, split_sentences="never", quantize=quantize)


def export_embedder(folder: Path) -> None:
    import keras_transformer_blocks as ktb

    ktb.pretrained.load(work.EMBEDDER).export(folder / "embedder")


def export_generator(folder: Path) -> None:
    import keras_transformer_blocks as ktb

    tokens = min(work.NEW_TOKENS)
    ktb.pretrained.load(work.GENERATOR).export(
        folder / "generator",
        quantize="int8",
        signatures=["serving_default"],
        min_new_tokens=tokens,
        max_new_tokens=tokens,
    )


def ready(folder: Path) -> None:
    from benchmarks.speed import start_ktb

    work.report(**start_ktb.figures(folder / "translator" / "1"))


def serve(folder: Path, name: str = "translator") -> None:
    import tensorflow as tf

    from tests.serving.as_server import answer, disable_xla

    disable_xla()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(folder / name / "1"))

        def outputs(texts: list[str]) -> list:
            reply = answer(session, loaded.signature_def["serving_default"], {"text": texts})
            return reply.get("embedding") or [text.decode() for text in reply["text"]]

        for_each_line(outputs)


def train(folder: Path) -> None:
    import keras_transformer_blocks as ktb

    pairs = ktb.data.read_pairs(folder / "train.en.gz", folder / "train.de.gz")
    task = ktb.tasks.Translator.from_examples(pairs)
    batches = task.dataset(pairs, batch_tokens=work.BATCH_TOKENS, seed=0).take(1)
    inputs, labels = next(iter(batches))
    task.model.compile()

    def step(_: None) -> None:
        task.model.train_on_batch(inputs, labels)

    for_each_line(step)


def long_step(_: Path, length: str, window: str | None = None) -> None:
    """Of two causal blocks, 128 wide, in a user's own model."""
    import keras

    import keras_transformer_blocks as ktb

    options = {"sliding_window": window and int(window), "cross_attention": False}
    x = keras.Input((int(length), 128))
    model = keras.Model(x, ktb.layers.Decoder(2, 4, 512, position="rotary", **options)(x))
    model.compile("adam", "mse")
    row = keras.random.normal((1, int(length), 128))

    def step(_: None) -> None:
        model.train_on_batch(row, row)

    for_each_line(step)


def first_steps(folder: Path) -> None:
    """Of `ktb train translate`. The second step has the other shape of batch, to be traced too."""
    import _ktb_launcher

    started, seconds = time.perf_counter(), {}

    class Watcher:
        """It starts to watch when training announces itself, so the imports are not slowed."""

        def __getattr__(self, name: str):
            return getattr(sys.__stderr__, name)

        def write(self, text: str) -> None:
            if text.startswith("Training on"):
                schedule = sys.modules[
                    "keras_transformer_blocks.training.schedules"
                ].BudgetScheduler
                usual = schedule.on_train_batch_end

                def after(self, batch: int, logs=None) -> None:
                    usual(self, batch, logs)
                    seconds[f"Seconds to step {batch + 1}"] = time.perf_counter() - started
                    if batch == 1:
                        print(json.dumps(seconds), flush=True)
                        raise SystemExit

                schedule.on_train_batch_end = after

    files = [str(folder / f"train.{language}.gz") for language in ("en", "de")]
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stderr(Watcher()):
        sys.argv[1:] = ["train", "translate", "--train", *files, "--out", out]
        _ktb_launcher.main()


def first_prediction(_: Path) -> None:
    import keras_transformer_blocks as ktb

    task, started = ktb.pretrained.load("HuggingFaceTB/SmolLM2-135M"), time.process_time()
    task.predict(["The capital of France is"], max_new_tokens=8)
    print(json.dumps({"CPU-seconds of SmolLM2's first prediction": time.process_time() - started}))


def feed(folder: Path) -> None:
    """The target tokens that `task.fit` moves to a step that computes nothing."""
    import keras

    import keras_transformer_blocks as ktb

    class Idle(ktb.models.Transformer):
        def train_step(self, data):
            return {"loss": keras.ops.cast(data[1][0, 0], "float32") * 0 + 1}

    pairs = ktb.data.read_pairs(folder / "train.en.gz", folder / "train.de.gz")
    tokenizer = ktb.text.SentencePieceTokenizer.train(text for pair in pairs for text in pair)
    tokens, rates = int(tokenizer.tokenize([b for _, b in pairs]).values.shape[0]) + len(pairs), {}
    for size in (2048, 32_768):
        ends: list[float] = []
        clock = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_, ends=ends: ends.append(time.perf_counter())
        )
        task = ktb.tasks.Translator(Idle(tokenizer.vocabulary_size, 8, 1, 1, 8), tokenizer)
        task.fit(pairs, epochs=6, batch_tokens=size, callbacks=[clock])
        rates[f"Tokens a second, in batches of {size:,}"] = 5 * tokens / (ends[-1] - ends[0])
    print(json.dumps(rates))


if __name__ == "__main__":
    jobs = (
        export,
        export_embedder,
        export_generator,
        ready,
        serve,
        train,
        long_step,
        first_steps,
        first_prediction,
        feed,
    )
    {each.__name__: each for each in jobs}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
