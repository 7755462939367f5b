"""What is found in long texts, by real checkpoints.

python -m benchmarks.long_texts ../shared/data [entities passages combining time]
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import keras_transformer_blocks as ktb
from keras_transformer_blocks.tasks import bridge
from keras_transformer_blocks.text.windows import Reader

TAGGER, RERANKER = "dslim/bert-base-NER", "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
QUESTION = "How long should green tea steep?"
PASSAGE = "Green tea should steep for two to three minutes, in water that is not boiling."


def in_groups(sentences: list[str], words: int) -> list[list[str]]:
    """Consecutive sentences, until they have so many words."""
    groups: list[list[str]] = [[]]
    for sentence in sentences:
        if sum(len(each.split()) for each in groups[-1]) >= words:
            groups.append([])
        groups[-1].append(sentence)
    return groups


def news(data: Path, words: int) -> list[list[str]]:
    lines = (data / "newstest2014/newstest2014.en").read_text().strip().split("\n")
    return in_groups(lines, words)


def exported(task: Any, signature: str) -> Callable[..., dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        saved = tf.saved_model.load(task.export(folder, signatures=[signature]))

    def run(**columns: list[str]) -> dict[str, Any]:
        outputs = saved.signatures[signature](**{k: tf.constant(v) for k, v in columns.items()})
        return {name: values.numpy() for name, values in outputs.items()}

    return run


def _spans(task: Any, texts: list[str]) -> set[tuple[int, int, str]]:
    """The entities of texts that are read apart, by their places once spaces have joined them."""
    offsets = np.cumsum([0, *(len(text) + 1 for text in texts[:-1])])
    return {
        (offset + each["start"], offset + each["end"], each["label"])
        for offset, own in zip(offsets, task.entities(texts), strict=True)
        for each in own
    }


def entities(data: Path) -> None:
    """The share of the entities of single sentences that are found in texts of 2,000 words."""
    task = ktb.pretrained.load(TAGGER)
    served, found = exported(task, "entities"), []
    for sentences in news(data, 2000)[:5]:
        text = " ".join(sentences)
        whole, reply = _spans(task, [text]), served(text=[text])
        assert set(reply["starts"][0][: reply["length"][0]]) == {each[0] for each in whole}
        found += [(4 * span[0] // len(text), span in whole) for span in _spans(task, sentences)]
    quarters, is_found = np.array(found).T
    shares = ", ".join(f"{is_found[quarters == each].mean():.1%}" for each in range(4))
    print(f"{is_found.mean():.1%} of {len(found)} entities. By quarter of the text: {shares}")


def passages(data: Path) -> None:
    """A reranker's scores for 2,000 words, with the answer at each of eleven places and without."""
    task = ktb.pretrained.load(RERANKER)
    served = exported(task, "pairs")
    for own in news(data, 2000)[:2]:
        places = np.linspace(0, len(own), 11, dtype=int)
        texts = [" ".join(own), *(" ".join([*own[:at], PASSAGE, *own[at:]]) for at in places)]
        scores = task.predict([(QUESTION, text) for text in texts])
        reply = served(text=[QUESTION] * len(texts), text_pair=texts)
        np.testing.assert_allclose(reply["score"], scores, atol=1e-2)
        print(f"Without the passage {scores[0]:.1f}; with it", np.round(scores[1:], 1))


def _by_window(task: Any, text: str) -> np.ndarray:
    windows = Reader(task.tokenizer, task.max_length).of_texts(tf.constant([text]))
    return bridge.outputs(task.model, windows.ids).numpy()


def combining(data: Path) -> None:
    """Ways to combine windows, on SST-2's validation set and on training documents."""
    task, rng = ktb.pretrained.load(CLASSIFIER), random.Random(0)
    task.max_length, examples = 128, ktb.data.read_labeled(data / "sst2/dev.tsv")
    names = sorted({label for _, label in examples})
    sides = [[text for text, label in examples if label == name] for name in names]
    labels, logits = np.arange(200) % 2, []
    for label in labels:  # two sentences in three have the text's label
        own = rng.sample(sides[label], 12) + rng.sample(sides[1 - label], 6)
        logits.append(_by_window(task, " ".join(rng.sample(own, len(own)))))
    ways = {"first": lambda x: x[0], "mean": lambda x: x.mean(0), "max": lambda x: x.max(0)}
    chances = {"mean of probabilities": lambda x: tf.nn.softmax(x).numpy().mean(0)}
    for name, way in (ways | chances).items():
        print(f"Classifier, {name}: {np.mean([way(x).argmax() for x in logits] == labels):.1%}")

    task = ktb.pretrained.load(EMBEDDER)
    documents = (data / "documents/train.en").read_text().strip().split("\n\n")
    documents = [each.split("\n")[:60] for each in documents if each.count("\n") >= 30][:120]
    # Each tenth sentence is taken out, and is to find its document.
    asked = [(row, text) for row, each in enumerate(documents) for text in each[5::10]]
    queries, rows = np.array(task.predict([text for _, text in asked])), [row for row, _ in asked]
    texts = [" ".join(t for at, t in enumerate(each) if at % 10 != 5) for each in documents]
    vectors = [_by_window(task, text) for text in texts]
    for name, way in ways.items():
        keys = tf.nn.l2_normalize(np.array([way(each) for each in vectors]), 1).numpy()
        share = np.mean((queries @ keys.T).argmax(1) == rows)
        print(f"Embedder, {name}: {share:.1%} of {len(rows)}, among {len(texts)} documents")


def time_ratio(data: Path) -> None:
    task = ktb.pretrained.load(TAGGER)
    served = exported(task, "entities")
    texts = [" ".join(news(data, words)[0]) for words in (1000, 10_000)]
    for name, run in {"Python": task.entities, "Export": lambda text: served(text=text)}.items():
        run(texts[:1])
        seconds = []
        for text in texts:
            start = time.perf_counter()
            run([text])
            seconds.append(time.perf_counter() - start)
        print(f"{name}: ten times the words take {seconds[1] / seconds[0]:.1f} times as long")


if __name__ == "__main__":
    parts = {"entities": entities, "passages": passages, "combining": combining, "time": time_ratio}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
