"""The untimed part: one tokenizer and its ids for all trainers, and the exports to serve."""

import json
from pathlib import Path

import keras_transformer_blocks as ktb
from benchmarks.speed import work


def training(folder: Path, job: dict) -> None:
    pairs = ktb.data.read_pairs(*job["corpus"])
    texts = [text for pair in pairs for text in pair]
    tokenizer = ktb.text.SentencePieceTokenizer.train(texts, vocabulary_size=job["vocabulary_size"])
    tokenizer.save(folder / "tokenizer.model")
    rows = [[*row, tokenizer.end_id] for row in tokenizer.tokenize(texts).to_list()]
    (folder / "ids.json").write_text(json.dumps(list(zip(rows[::2], rows[1::2], strict=True))))


def translation(folder: Path, job: dict) -> None:
    task = ktb.pretrained.load(work.T5, prefix=work.PREFIX)
    # CTranslate2 gets each line whole too.
    options = {"beams": work.BEAMS, "split_sentences": "never"}
    options["signatures"] = ["serving_default"]
    task.export(folder / "float32", **options)
    task.export(folder / "int8", quantize="int8", **options)


def start(folder: Path, job: dict) -> None:
    task = ktb.pretrained.load(work.T5, prefix=work.PREFIX)
    for name, quantize in (("float32", None), ("int8", "int8")):
        task.export(folder / name, quantize=quantize)
        task.export(folder / f"{name}-alone", quantize=quantize, signatures=["serving_default"])


def embedding(folder: Path, job: dict) -> None:
    task = ktb.pretrained.load("sentence-transformers/all-MiniLM-L6-v2")
    task.export(folder / "float32")
    task.export(folder / "int8", quantize="int8")


def generation(folder: Path, job: dict) -> None:
    task = ktb.pretrained.load(work.GENERATOR)
    options = {"min_new_tokens": max(work.NEW_TOKENS), "signatures": ["with_options"]}
    task.export(folder / "float32", **options)
    task.export(folder / "int8", quantize="int8", **options)


if __name__ == "__main__":
    job = work.job()
    parts = {each.__name__: each for each in (training, translation, start, embedding, generation)}
    parts[job["part"]](Path(job["folder"]), job)
    work.report()
