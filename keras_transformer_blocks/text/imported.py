"""A pretrained model's tokenizer, as data that TensorFlow ops run."""

import base64
import copy
import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sentencepiece import sentencepiece_model_pb2

from keras_transformer_blocks.backend.text_ops import tensorflow_text, tf
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.text import subwords
from keras_transformer_blocks.text.ragged import as_texts, rows_joined, where_true
from keras_transformer_blocks.text.strings import as_strings, isolate, literal, matches, without
from keras_transformer_blocks.text.tokenizer import Tokenizer
from keras_transformer_blocks.text.vocabulary import SPACE_MARK

_ModelProto: Any = sentencepiece_model_pb2.ModelProto  # type: ignore[attr-defined]
_STEPS: dict[str, Callable[..., tf.Tensor]] = {
    "replace": lambda texts, pattern, rewrite: tf.strings.regex_replace(texts, pattern, rewrite),
    "unicode": lambda texts, form: tensorflow_text.normalize_utf8(texts, form),  # such as "NFD"
    "lower": lambda texts: tf.strings.lower(texts, encoding="utf-8"),
}
_BYTE_OF = {chr(letter): bytes([byte]) for byte, letter in enumerate(subwords.BYTE_ALPHABET)}
# Normalizing can shrink a text: many spaces, or a long unknown word, give one token at most.
_FEWEST_BYTES_PER_TOKEN = 64


@dataclasses.dataclass(frozen=True)
class Definition:
    """Run folders store these fields as JSON, so their names and meanings may not change.

    After `first_steps`, a text is cut at its added tokens. The rest is normalized, cut at the added
    tokens that match only then, cut into words, and those into subwords. Patterns are RE2's.
    """

    subwords: str
    pieces: list[str]  # by id; "" for an id of the model that the tokenizer lacks
    padding_id: int
    start_id: int
    end_id: int
    unknown_id: int | None = None
    mask_id: int | None = None
    ids_before: list[int] = dataclasses.field(default_factory=list)
    ids_after: list[int] = dataclasses.field(default_factory=list)
    ids_between: list[int] | None = None  # the texts of a pair; by default `ids_after`
    second_type: int = 1  # the token type of a pair's second text
    special_ids: list[int] = dataclasses.field(default_factory=list)  # they give no text
    # Each step is a name in `_STEPS`, then its arguments.
    first_steps: list[list[str]] = dataclasses.field(default_factory=list)
    added_ids: list[int] = dataclasses.field(default_factory=list)
    normalizing_steps: list[list[str]] = dataclasses.field(default_factory=list)
    normalized_added_ids: list[int] = dataclasses.field(default_factory=list)
    word_patterns: list[str] = dataclasses.field(default_factory=list)  # a match becomes a word
    sentencepiece_model: str = ""  # in base64; byte pairs use one too
    longest_word: int = 100  # of WordPiece, in characters
    word_steps: list[list[str]] = dataclasses.field(default_factory=list)  # before `word_patterns`
    ignore_merges: bool = False  # a word that is a piece of byte pairs is not merged
    adds_space: bool | None = None  # before a text; by default all but byte pairs do
    source: str = ""  # in base64, a zip of the checkpoint's small files, to write it out again

    def __post_init__(self) -> None:
        checks.check_choice("subwords", self.subwords, ("sentencepiece", "wordpiece", "byte_pairs"))
        for name, *_ in (*self.first_steps, *self.normalizing_steps, *self.word_steps):
            checks.check_choice("step", name, _STEPS)


class ImportedTokenizer(Tokenizer):
    """The `tokenizer` of a task from `ktb.pretrained.load`."""

    file_suffix = ".imported.json"
    BREAK = "\ufdd0"  # a noncharacter. Inside an added token's spelling, it makes that plain text.

    def __init__(self, definition: Definition) -> None:
        own = definition
        special = {own.padding_id, *own.special_ids, *own.ids_before, *own.ids_after}
        names = {each: own.pieces[each] or f"<{each}>" for each in sorted(special)}
        super().__init__(_texts(own, special), (own.ids_before, own.ids_after), names)
        self.definition, self.second_type = own, own.second_type
        if own.ids_between is not None:
            self.ids_between = tuple(own.ids_between)
        self.padding_id, self.start_id, self.end_id = own.padding_id, own.start_id, own.end_id
        self.mask_id, self.unknown_id = own.mask_id, own.unknown_id
        is_usual = own.adds_space is None
        self.puts_space_in_front = (
            own.subwords != "byte_pairs" if is_usual else bool(own.adds_space)
        )
        self.bytes_per_token = max(self.bytes_per_token, _FEWEST_BYTES_PER_TOKEN)
        ids = {piece: index for index, piece in enumerate(own.pieces) if piece}
        self._ids = _table(ids, -1 if own.unknown_id is None else own.unknown_id)
        self._subwords = self._new_subwords(ids)
        self._added = _AddedTokens({own.pieces[each]: own.pieces[each] for each in own.added_ids})
        later = [own.pieces[index] for index in own.normalized_added_ids]
        spellings = _after(own.normalizing_steps, as_strings(later))
        spellings = [each.decode() for each in spellings.numpy()]
        self._added_later = _AddedTokens(dict(zip(spellings, later, strict=True)))

    def _new_subwords(self, ids: Mapping[str, int]) -> Callable[[tf.Tensor], tf.RaggedTensor]:
        own, model = self.definition, base64.b64decode(self.definition.sentencepiece_model)
        if own.subwords == "sentencepiece":
            return subwords.SentencePiece(model, tf.string)
        if own.subwords == "byte_pairs":
            return subwords.BytePairs(model, own.pieces, self._ids if own.ignore_merges else None)
        # Its op asks a table whether a piece exists, which it takes from the answer -1.
        return subwords.WordPiece(
            _table(ids, -1), own.pieces[own.unknown_id or 0], own.longest_word
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "ImportedTokenizer":
        return cls(Definition(**json.loads(data)))

    def to_bytes(self) -> bytes:
        return json.dumps(vars(self.definition)).encode()

    @property
    def added_spellings(self) -> list[str]:
        own = self.definition
        return [own.pieces[each] for each in (*own.added_ids, *own.normalized_added_ids)]

    @property
    def special_spellings(self) -> list[str]:
        return [self.definition.pieces[each] for each in self.definition.special_ids]

    @property
    def can_grow(self) -> bool:
        """Byte pairs spell every text, and WordPiece's unknown id stands for a whole word."""
        return self.definition.subwords == "sentencepiece" and self.unknown_id is not None

    def lacking(self, characters: Iterable[str]) -> dict[str, str]:
        """Those that are read as unknown, each with its unknown parts after normalizing."""
        characters = list(characters)
        pieces = self.spellings(as_strings(characters))
        is_unknown = self._ids.lookup(pieces.values) == self.unknown_id
        parts = as_texts(pieces.with_values(tf.where(is_unknown, pieces.values, ""))).numpy()
        return {each: part.decode() for each, part in zip(characters, parts, strict=True) if part}

    def with_characters(self, characters: Sequence[str]) -> "ImportedTokenizer":
        """A copy with a piece for each. They take the ids without a piece, and then new ones."""
        own = self.definition
        model = _ModelProto.FromString(base64.b64decode(own.sentencepiece_model))
        known, lowest = {each.piece for each in model.pieces}, min(p.score for p in model.pieces)
        for character in characters:
            if character not in known:
                model.pieces.add(piece=character, score=lowest)
        pieces, with_ids = list(own.pieces), set(own.pieces)
        new = iter([each for each in characters if each not in with_ids])
        for index, piece in enumerate(pieces):
            if not piece and index not in self.special_ids:
                pieces[index] = next(new, "")
        encoded = base64.b64encode(model.SerializeToString()).decode()
        grown = dataclasses.replace(own, pieces=[*pieces, *new], sentencepiece_model=encoded)
        return ImportedTokenizer(grown)

    def _tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self.ids_of(self.spellings(texts))

    def ids_of(self, spellings: tf.RaggedTensor) -> tf.RaggedTensor:
        return spellings.with_values(tf.cast(self._ids.lookup(spellings.values), tf.int32))

    def spellings(self, texts: tf.Tensor, has_breaks: bool = False) -> tf.RaggedTensor:
        """The piece of each token. SentencePiece gives an unknown one as the text has it."""

        def plain(texts: tf.Tensor) -> tf.RaggedTensor:
            texts = without(texts, self.BREAK) if has_breaks else texts
            words = tf.RaggedTensor.from_tensor(_after(self.definition.word_steps, texts)[:, None])
            for pattern in self.definition.word_patterns:
                words = rows_joined(words, isolate(words.values, pattern))
            return rows_joined(words, self._subwords(words.values))

        def normalized(texts: tf.Tensor) -> tf.RaggedTensor:
            return self._added_later(_after(self.definition.normalizing_steps, texts), plain)

        return self._added(_after(self.definition.first_steps, texts), normalized)


def for_plain_text(tokenizer: Tokenizer) -> Tokenizer:
    """A view of a tokenizer that reads the names of its start, end and such tokens as text."""
    if not isinstance(tokenizer, ImportedTokenizer):
        return tokenizer
    own, view = tokenizer.definition, copy.copy(tokenizer)
    ids = (own.padding_id, own.start_id, own.end_id, own.unknown_id, own.mask_id)
    names = {own.pieces[each] for each in ids if each is not None}
    view._added, view._added_later = view._added.without(names), view._added_later.without(names)
    return view


class _AddedTokens(tf.Module):
    """Tokens that are found in a text as they are spelled there, the longest first."""

    def __init__(self, pieces: Mapping[str, str]) -> None:
        super().__init__()
        self._pattern = "|".join(map(literal, sorted(pieces, key=len, reverse=True)))
        self._pieces = _table(pieces, "") if pieces else None
        self._is_partial = False

    def without(self, spellings: Iterable[str]) -> "_AddedTokens":
        """A copy that finds fewer. It shares the table, which an export holds."""
        fewer, unwanted = copy.copy(self), set(map(literal, spellings))
        fewer._pattern = "|".join(each for each in self._pattern.split("|") if each not in unwanted)
        fewer._is_partial = True
        return fewer

    def __call__(
        self, texts: tf.Tensor, cut_rest: Callable[[tf.Tensor], tf.RaggedTensor]
    ) -> tf.RaggedTensor:
        if self._pieces is None or not self._pattern:
            return cut_rest(texts)
        parts = isolate(texts, self._pattern)
        pieces = self._pieces.lookup(parts.values)
        if self._is_partial:
            pieces = tf.where(matches(parts.values, self._pattern), pieces, "")
        rest = cut_rest(tf.where(pieces != "", "", parts.values))
        return rows_joined(parts, tf.concat([where_true(pieces, pieces != ""), rest], axis=1))


def _after(steps: list[list[str]], texts: tf.Tensor) -> tf.Tensor:
    for name, *arguments in steps:
        texts = _STEPS[name](texts, *arguments)
    return texts


def _table(values: Mapping[str, Any], default: int | str) -> Any:
    dtype = tf.string if isinstance(default, str) else tf.int64
    entries = tf.lookup.KeyValueTensorInitializer(
        list(values), list(values.values()), tf.string, dtype
    )
    return tf.lookup.StaticHashTable(entries, default)


def _texts(own: Definition, special: set[int]) -> list[bytes]:
    added = {*own.added_ids, *own.normalized_added_ids}

    def text_of(index: int, piece: str) -> bytes:
        if index == own.unknown_id and index not in (own.start_id, own.end_id):
            return "\ufffd".encode()
        if index in special or not piece:
            return b""
        if own.subwords == "byte_pairs":
            return piece.encode() if index in added else b"".join(map(_byte, piece))
        if own.subwords == "sentencepiece":
            byte = re.fullmatch("<0x([0-9A-F]{2})>", piece)
            return bytes.fromhex(byte[1]) if byte else piece.replace(SPACE_MARK, " ").encode()
        goes_on = piece.startswith(subwords.CONTINUATION)
        return (piece.removeprefix(subwords.CONTINUATION) if goes_on else f" {piece}").encode()

    return [text_of(index, piece) for index, piece in enumerate(own.pieces)]


def _byte(letter: str) -> bytes:
    return _BYTE_OF.get(letter, letter.encode())
