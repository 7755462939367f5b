"""Writes the files of a new format version: `python -m tests.release.store`.

Those of a released version are never written again.
"""

import dataclasses
import json
from pathlib import Path

import keras
import numpy as np

import keras_transformer_blocks as ktb
from keras_transformer_blocks.data.synthetic import synthetic_pairs
from keras_transformer_blocks.runs import token_cache
from keras_transformer_blocks.runs.stored import FORMAT_VERSION
from keras_transformer_blocks.tasks.text_classifier.naive_bayes import NaiveBayes
from tests.helpers import array, randomize
from tests.pretrained.agreement import CHECKPOINTS

STORED = Path(__file__).with_name("stored")
TEXTS = ["The [MASK] sees a cat.", "Größe ½"]
IDS = np.array([[5, 6, 7, 3], [8, 3, 0, 0]], "int32")
PAIRS = [("The dog sees a cat.", "Der Hund sieht eine Katze."), ("A bird.", "Ein Vogel.")] * 6
RESUMED = {"epochs": 2, "batch_tokens": 64, "seed": 0, "verbose": False}
M, T = ktb.models, ktb.tasks
MODERN = {"normalization": "rms", "activation": "swiglu", "norm_placement": "pre"}
KINDS = [
    (T.Translator, M.Transformer, {"output_bias": True, "tie_embeddings": False}),
    (T.TextGenerator, M.CausalLM, {"position": "rotary", "num_key_value_heads": 1, **MODERN}),
    (T.TextClassifier, M.SequenceClassifier, {"position": "learned", "head_activation": "tanh"}),
    (T.TextTagger, M.TokenClassifier, {"position": "alibi", "norm_placement": "deep"}),
    (T.MaskFiller, M.MaskedLM, {"position": "relative", "head_activation": "gelu"}),
    (T.TextEmbedder, M.TextEncoder, {"pooling": "mean", "normalize_input": True}),
]


def outputs_of_model(model):
    inputs = (IDS, IDS) if isinstance(model, M.Transformer) else IDS
    return array(model(inputs))[..., :8].tolist()


def outputs_of_task(task):
    options = {"max_new_tokens": 4} if hasattr(task.model, "generate") else {}
    return task.predict_details(TEXTS, **options)


def model_of_layers():
    ids, layers = keras.Input((None,), dtype="int32"), ktb.layers
    x = layers.LearnedPositionalEncoding(8)(layers.TokenEmbedding(9, 8)(ids))
    x = layers.RotaryPositionalEncoding()(layers.SinusoidalPositionalEncoding()(x))
    x = layers.AddNorm(layers.MaskedSelfAttention(2, position=layers.ALiBiBias()))(x)
    x = layers.AddNorm()(x, layers.MultiHeadSelfAttention(2, position="relative")(x))
    context = layers.Encoder(1, 2, 8)(layers.EncoderBlock(2, 8)(layers.FeedForward(8)(x)))
    x = layers.DecoderBlock(2, 8)(layers.CrossAttention(2)(x, context), context)
    return keras.Model(ids, layers.Decoder(1, 2, 8, cross_attention=False)(x))


def store_unfinished_run(folder):
    """Return the same run, unbroken, and its losses."""

    def new():
        keras.utils.set_random_seed(0)
        size = {"hidden_dim": 8, "num_layers": 1, "num_heads": 2, "intermediate_dim": 8}
        return T.Translator.from_examples(PAIRS, **size)

    def crash(epoch, logs):
        if epoch == 1:
            raise InterruptedError

    try:
        callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=crash)]
        new().fit(PAIRS, folder=folder, callbacks=callbacks, **RESUMED)
    except InterruptedError:
        token_cache.remove_cache(folder)
    unbroken = new()
    return unbroken, unbroken.fit(PAIRS, **RESUMED).history["loss"]


def classifier_with_counts(model, tokenizer):
    task, rows = T.TextClassifier(model, tokenizer, ["a", "b"]), tokenizer.encode(TEXTS)
    numbers = np.repeat([0, 1], list(map(len, rows)))
    counts = NaiveBayes.count(np.concatenate(rows), numbers, np.array([0, 1]), 2)
    task.naive_bayes = dataclasses.replace(counts, weight=0.03, model_weight=0.5)
    return task


def main():
    (folder := STORED / f"format-{FORMAT_VERSION}").mkdir(parents=True)
    tokenizer = ktb.text.SentencePieceTokenizer.train(sum(synthetic_pairs(50), ()), 300)
    models, tasks = {"layers": randomize(model_of_layers())}, {}
    for task, kind, options in KINDS:
        model = models[kind.__name__] = randomize(kind(300, 8, 1, 2, 8, max_length=32, **options))
        labels = [["a", "b"]] if hasattr(model, "num_classes") else []
        tasks[task.kind] = task(model, tokenizer, *labels, max_length=32)
    two = randomize(M.Transformer(300, 8, 1, 2, 8, target_vocabulary_size=280))
    target = ktb.text.SentencePieceTokenizer.train(sum(PAIRS, ()), 280)
    tasks["two-tokenizers"] = T.Translator(two, tokenizer, target)
    for name in ("bert-embed", "t5", "marian", "gpt2"):
        tasks[name] = ktb.pretrained.load(CHECKPOINTS / name)
    tasks["naive-bayes"] = classifier_with_counts(models["SequenceClassifier"], tokenizer)
    for problem in ("multi_label", "regression"):
        names = ["a", "b"] if problem == "multi_label" else ["value"]
        options = {"num_classes": len(names), "num_token_types": 2, "problem": problem}
        model = randomize(M.SequenceClassifier(300, 8, 1, 2, 8, **options))
        tasks[problem] = T.TextClassifier(model, tokenizer, names)
    tasks["trained"], losses = store_unfinished_run(folder / "unfinished")
    expected = {"models": {}, "runs": {}, "losses": losses}
    for name, task in tasks.items():
        task.save(folder / name)
        expected["runs"][name] = outputs_of_task(task)
    models["CausalLM"].enable_lora(2)
    randomize(models["CausalLM"]).compile()
    models["TextEncoder"].compile(keras.optimizers.SGD(ktb.training.PaperSchedule(8)))
    for name, model in models.items():
        if model.compiled:
            model.optimizer.build(model.trainable_variables)
        model.save(folder / f"{name}.keras")
        expected["models"][name] = outputs_of_model(model)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
