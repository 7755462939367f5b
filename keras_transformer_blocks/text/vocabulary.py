"""Learning a lossless SentencePiece vocabulary from text."""

import collections
import io
import itertools
import math
import random
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import sentencepiece

from keras_transformer_blocks.errors import UsageError, invalid
from keras_transformer_blocks.layers import checks

SPACE_MARK = "\u2581"  # SentencePiece's sign for a space
# A literal space mark in the text would come back as a space, so it is written with a Unicode
# noncharacter, as is that noncharacter itself. Undo these in order.
ESCAPES = {SPACE_MARK: "\ufdd0\ufdd1", "\ufdd0": "\ufdd0\ufdd2"}

GROWTH = 2.0  # pieces, over the square root of the characters: 4,000 for four million

_FIXED_PIECES = 4 + 256  # the special ids, and a piece for each byte
_SMALLEST = _FIXED_PIECES + 2
_LARGEST_AUTOMATIC = 32_000
_CHUNK_CHARACTERS = 1000  # the trainer skips longer lines
_MOST_CHARACTERS = 25_000_000  # more would add memory and time, and hardly change the pieces
_THINNING = 0.8


def learn_vocabulary(
    texts: Iterable[str], vocabulary_size: int | None, growth: float = GROWTH
) -> bytes:
    """A serialized BPE model of at most `vocabulary_size` pieces, or else as `growth` gives."""
    chunks, characters = _sample(_chunks(texts))
    counts = collections.Counter(itertools.chain.from_iterable(chunks))
    if not any(not character.isspace() for character in counts):
        raise UsageError("There is no text to train the tokenizer on.")
    if vocabulary_size is None:
        vocabulary_size = _size_for(characters, len(counts), growth)
    vocabulary_size = checks.check_count("vocabulary_size", vocabulary_size, _SMALLEST)

    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "escapes.tsv")
        rules.write_text("".join(f"{_hex(old)}\t{_hex(new)}\n" for old, new in ESCAPES.items()))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=_without_rare_characters(chunks, counts, vocabulary_size),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocabulary_size,
            hard_vocab_limit=False,
            byte_fallback=True,
            character_coverage=1.0,
            # In place of the default rules, which turn `½ m²` into `1⁄2 m2`.
            normalization_rule_tsv=str(rules),
            remove_extra_whitespaces=False,
            # A piece that is never merged, so that words are learned as they begin a line too.
            user_defined_symbols=["\n"] if "\n" in counts and vocabulary_size > _SMALLEST else [],
            pad_id=0,
            unk_id=1,
            bos_id=2,
            eos_id=3,
            minloglevel=2,
        )
    return model.getvalue()


def _chunks(texts: Iterable[str]) -> Iterator[str]:
    if isinstance(texts, str):
        raise invalid("texts", "must be a list of strings, not one string.")
    for text in texts:
        if not isinstance(text, str):
            raise invalid("texts", f"must hold strings; got {text!r}.")
        for start in range(0, len(text), _CHUNK_CHARACTERS):
            yield text[start : start + _CHUNK_CHARACTERS]


def _sample(chunks: Iterable[str]) -> tuple[list[str], int]:
    """Chunks that each had the same chance to be kept, and the characters of all."""
    rng, kept = random.Random(0), []
    chance, size, characters = 1.0, 0, 0
    for chunk in chunks:
        characters += len(chunk)
        if rng.random() < chance:
            kept.append(chunk)
            size += len(chunk)
        if size > _MOST_CHARACTERS:
            kept = [each for each in kept if rng.random() < _THINNING]
            chance, size = chance * _THINNING, sum(map(len, kept))
    return kept, characters


def _size_for(characters: int, alphabet: int, growth: float) -> int:
    by_length = round(growth * math.sqrt(characters))
    return min(max(by_length, _FIXED_PIECES + 2 * alphabet), _LARGEST_AUTOMATIC)


def _without_rare_characters(
    chunks: list[str], counts: collections.Counter[str], vocabulary_size: int
) -> Iterator[str]:
    """Leave to the byte pieces the characters that do not fit, or that the trainer rejects."""
    # A quarter stays for merges, and two pieces for the space and the line break.
    free = vocabulary_size - _FIXED_PIECES
    room = max(min(free * 3 // 4, free - 2), 1)
    usable = [character for character, _ in counts.most_common() if _is_usable(character)]
    kept = {*usable[:room], *(["\n"] if vocabulary_size > _SMALLEST else [])}
    hidden = dict.fromkeys(map(ord, counts.keys() - kept), " ")
    return (chunk.translate(hidden) for chunk in chunks)


def _is_usable(character: str) -> bool:
    reserved = f"\0\t\n\r \u2585{''.join(ESCAPES)}"
    return character not in reserved and not "\ud800" <= character <= "\udfff"


def _hex(text: str) -> str:
    return " ".join(f"{ord(character):X}" for character in text)
