"""Giving an imported model the characters that its examples have and its tokenizer lacks.

A model already writes its unknown token where such a character belongs. So a new row of its output
table starts as that token's, plus a direction that tells the character's places from all others.
A regression on the decoder's states finds it. Rows hardly move in a short run, and with LoRA never.
"""

import collections
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_transformer_blocks.backend.compiling import for_inference
from keras_transformer_blocks.data.readers.pairs import Pair
from keras_transformer_blocks.models.base import features_of
from keras_transformer_blocks.models.copying import with_more_ids
from keras_transformer_blocks.models.inputs import id_matrix
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.imported import ImportedTokenizer
from keras_transformer_blocks.text.strings import as_valid_text
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.translation.engine import Engine

MOST_NEW = 4000  # characters
_EXAMPLES_EACH, _MOST_EXAMPLES, _AT_ONCE, _LONGEST = 16, 256, 16, 128
_MARGIN = 4.0  # logits above the unknown token's at a character's places, and below it elsewhere
_RIDGE = 0.003
_NOISE = 0.3  # of a usual row's length. It lets the encoder tell new characters apart.


def can_grow(engine: Engine) -> bool:
    both = (isinstance(each, ImportedTokenizer) and each.can_grow for each in engine.tokenizers)
    return all(both) and engine.model.target_vocabulary_size is None


def with_characters(
    engine: Engine, pairs: Iterable[Pair]
) -> tuple[Any, tuple[Tokenizer, Tokenizer]]:
    """A model and its tokenizers: the engine's, if nothing lacks. `pairs` are read twice."""
    model, (source, target) = engine.model, (tokenizers := engine.tokenizers)
    assert isinstance(source, ImportedTokenizer) and isinstance(target, ImportedTokenizer)
    counts = (collections.Counter[str](), collections.Counter[str]())
    for pair in pairs:
        for count, text in zip(counts, pair, strict=True):
            count.update(as_valid_text(text))
    spelled_with = [source.lacking(counts[0]), target.lacking(counts[1])]
    lacking: collections.Counter[str] = collections.Counter()
    for count, spellings in zip(counts, spelled_with, strict=True):
        for character, parts in spellings.items():
            lacking.update(dict.fromkeys(parts, count[character]))
    if not lacking:
        return model, tokenizers
    characters = [character for character, _ in lacking.most_common(MOST_NEW)]
    grown = source.with_characters(characters)
    both = (grown, grown if target is source else target.with_characters(characters))
    old = source.definition.pieces
    new_ids = [i for i, piece in enumerate(grown.definition.pieces) if [piece] != old[i : i + 1]]
    if not new_ids:  # the other side's tokenizer had them
        return model, both

    model = with_more_ids(model, grown.vocabulary_size, new_ids, like=source.unknown_id or 0)
    sample = _examples_with(set(spelled_with[1]), pairs)
    rows = [
        framing.encode_sentences(
            tokenizer, [pair[side] for pair in sample], min(engine.max_length, _LONGEST), before
        )
        for side, (tokenizer, before) in enumerate(zip(both, (engine.prefix, ""), strict=True))
    ]
    states, labels = _states(model, *rows)
    output_table = model.output_embedding.embeddings
    for table in {id(t): t for t in (model.embedding.embeddings, output_table)}.values():
        values = table.numpy()
        noise = np.random.default_rng(0).normal(size=(len(new_ids), values.shape[1]))
        offsets = noise * _NOISE * np.median(values.std(axis=1))
        if table is output_table and len(labels):
            offsets += _directions(states, labels[:, None] == new_ids, offsets)
        values[new_ids] += offsets
        table.assign(values)
    return model, both


def _examples_with(characters: set[str], pairs: Iterable[Pair]) -> list[Pair]:
    """A few whose target has each, and some others for contrast."""
    found: dict[str, list[Pair]] = collections.defaultdict(list)
    for pair in pairs:
        for character in ("", *sorted(characters & set(as_valid_text(pair[1])))):
            if len(found[character]) < _EXAMPLES_EACH and all(pair):
                found[character].append(pair)
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*found.values()))
    return list(dict.fromkeys(filter(None, in_turns)))[:_MOST_EXAMPLES]


def _states(
    model: Any, sources: Sequence[list[int]], labels: Sequence[list[int]]
) -> tuple[np.ndarray, np.ndarray]:
    """What the output table is multiplied with at each target position, and the label there."""
    found, pairs = [np.zeros((0, model.hidden_dim))], list(zip(sources, labels, strict=True))
    for start in range(0, len(pairs), _AT_ONCE):
        batch = [(ids, [model.start_id, *rest[:-1]]) for ids, rest in pairs[start:][:_AT_ONCE]]
        inputs = tuple(id_matrix(list(side), model.padding_id) for side in zip(*batch, strict=True))
        features = for_inference(functools.partial(features_of, model, inputs))
        states = ops.convert_to_numpy(ops.cast(features, "float32")) * model.output_scale
        found += [row[: len(target)] for row, (_, target) in zip(states, batch, strict=True)]
    return np.concatenate(found), np.array(list(itertools.chain(*labels)))


def _directions(states: np.ndarray, is_own: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Ridge regression. The few places of new characters weigh as much as all the others."""
    is_new = is_own.any(axis=1)
    weights = np.where(is_new, 1 / max(is_new.sum(), 1), 1 / max((~is_new).sum(), 1))
    wanted = np.where(is_own, _MARGIN, -_MARGIN) - states @ offsets.T
    weighted = states.T * weights
    gram = weighted @ states
    ridge = _RIDGE * np.trace(gram) / len(gram) * np.eye(len(gram))
    return np.linalg.solve(gram + ridge, weighted @ wanted).T
