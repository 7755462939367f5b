"""`ktb demo`: the whole path from text to a SavedModel, on a synthetic corpus."""

import argparse
import tempfile
from pathlib import Path

import keras
import sacrebleu

from keras_transformer_blocks.backend.text_ops import check_text_ops
from keras_transformer_blocks.cli.console import say
from keras_transformer_blocks.data.readers.pairs import Pair
from keras_transformer_blocks.data.synthetic import synthetic_pairs
from keras_transformer_blocks.runs.folder import claimed
from keras_transformer_blocks.tasks import Translator
from keras_transformer_blocks.tasks.exported import ExportedTask
from keras_transformer_blocks.training import preferred_dtype

_TRAINING, _HELD_OUT, _SHOWN = 12_000, 200, 6


def demo(arguments: argparse.Namespace) -> None:
    check_text_ops()
    with (
        tempfile.TemporaryDirectory() as scratch,
        claimed(folder := Path(arguments.out or scratch), arguments.overwrite),
    ):
        pairs = synthetic_pairs(_TRAINING + 2 * _HELD_OUT)
        say(f"Training on {_TRAINING:,} synthetic English-German pairs.")
        task = _train(pairs[:_TRAINING], pairs[_TRAINING:-_HELD_OUT])
        task.save(folder, overwrite=arguments.overwrite)
        say("Exporting a SavedModel and loading it again.")
        exported = task.export(folder / "serving")
        _show_translations(exported, pairs[-_HELD_OUT:])
        if arguments.out:
            say(f"The run is in {folder}, and the SavedModel in {exported}.")


def _train(pairs: list[Pair], validation_pairs: list[Pair]) -> Translator:
    keras.utils.set_random_seed(0)
    task = Translator.from_examples(
        pairs, hidden_dim=64, num_layers=2, dropout=0.0, dtype=preferred_dtype()
    )
    task.fit(pairs, validation_pairs, epochs=3, batch_tokens=1024, seed=0)
    return task


def _show_translations(exported: Path, unseen: list[Pair]) -> None:
    sources, references = map(list, zip(*unseen, strict=True))
    rows = ExportedTask(exported).predict_details("serving_default", sources)
    translations = [row["text"] for row in rows]
    print("Unseen synthetic sentences, translated by the SavedModel (score: log-probability)\n")
    for source, row in zip(sources[:_SHOWN], rows, strict=False):
        print(f"{source}\n  {row['text']}  (score {row['score']:.2f})")
    exact = sum(ours == right for ours, right in zip(translations, references, strict=True))
    bleu = sacrebleu.corpus_bleu(translations, [references]).score
    print(f"\nOn {len(unseen)} unseen synthetic sentences: BLEU {bleu:.1f}, {exact} exactly right.")
