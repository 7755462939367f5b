"""The ids that a model reads for a text: a sentence in its frame, a prompt, or text with masks."""

from collections.abc import Sequence

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.text.strings import SPACES, as_valid_text, repair_utf8, stripped
from keras_transformer_blocks.text.tokenizer import Tokenizer, continuation


def as_sentences(texts: tf.Tensor, prefix: str = "") -> tf.Tensor:
    """Without outer white space, and after `prefix`. A blank text stays empty."""
    texts = stripped(texts)
    if not prefix:
        return texts
    return tf.where(texts == "", texts, _spaced(prefix) + texts)


def _spaced(prefix: str) -> str:
    return prefix if not prefix or prefix[-1].isspace() else f"{prefix} "


def encode_sentences(
    tokenizer: Tokenizer, texts: Sequence[str], max_length: int, prefix: str = ""
) -> list[list[int]]:
    """The ids of `tokenize_sentences` as lists, for training, which may have no TensorFlow."""
    bare = (as_valid_text(text).strip(SPACES) for text in texts)
    rows = tokenizer.encode([text and _spaced(prefix) + text for text in bare])
    room = max_length - tokenizer.frame_size
    return [[*tokenizer.ids_before, *ids[:room], *tokenizer.ids_after] for ids in rows]


def encode_parts(tokenizer: Tokenizer, parts: Sequence[tuple[str, bool]]) -> list[list[int]]:
    """Likewise `prompt_ids` for each text that begins a document, and `stretch_ids` for others."""
    # After a line break, a tokenizer puts no space in front of a text.
    start = "\n" if tokenizer.puts_space_in_front else ""
    rows = tokenizer.encode(
        text if is_first and not tokenizer.is_trained_here else start + text
        for text, is_first in parts
    )
    (of_start,) = tokenizer.encode([start]) if start else [[]]
    return [
        [*tokenizer.ids_before, *ids[tokenizer.is_trained_here :]]
        if is_first
        else ids[len(of_start) :]
        for (_, is_first), ids in zip(parts, rows, strict=True)
    ]


def tokenize_sentences(
    tokenizer: Tokenizer, texts: tf.Tensor, max_length: int | None, prefix: str = ""
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """At most `max_length` ids for each text, as a model reads them, and whether it was cut."""
    if max_length is None:
        return framed(tokenizer, tokenizer.tokenize(as_sentences(texts, prefix)), tf.int32.max)
    texts, is_part = truncate_text(tokenizer, as_sentences(texts, prefix), max_length)
    ids, was_cut = framed(tokenizer, tokenizer.tokenize(texts), max_length)
    return ids, is_part | was_cut


def truncate_text(
    tokenizer: Tokenizer, texts: tf.Tensor, tokens: int, from_end: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """As much of each text as so many tokens can hold, and whether that is only a part."""
    size, lengths = (tokens + 2) * tokenizer.bytes_per_token, tf.strings.length(texts)
    sizes = tf.fill(tf.shape(texts), size)
    starts = tf.maximum(lengths - size, 0) if from_end else 0 * sizes
    return repair_utf8(tf.strings.substr(texts, starts, sizes)), lengths > size


def framed(
    tokenizer: Tokenizer, ids: tf.RaggedTensor, max_length: int
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """At most `max_length` ids a row, the frame included, and whether the row was cut."""
    room = max_length - tokenizer.frame_size
    whole = with_ids_around(ids[:, :room], tokenizer.ids_before, tokenizer.ids_after)
    return whole, ids.row_lengths() > room


def with_ids_around(
    rows: tf.RaggedTensor, before: Sequence[int], after: Sequence[int]
) -> tf.RaggedTensor:
    first, last = ([tf.fill([rows.nrows(), 1], each) for each in ids] for ids in (before, after))
    return tf.concat([*first, rows, *last], axis=1)


def prompt_ids(tokenizer: Tokenizer, texts: tf.Tensor) -> tf.RaggedTensor:
    """The ids that a decoder-only model reads, for texts that it is to continue."""
    if tokenizer.is_trained_here:  # a line break's id, then the text with no space put in front
        return tokenizer.tokenize("\n" + texts)[:, 1:]
    return with_ids_around(tokenizer.tokenize(texts), tokenizer.ids_before, ())


def stretch_ids(tokenizer: Tokenizer, texts: tf.Tensor) -> tf.RaggedTensor:
    """The ids that texts have inside a longer one, as between its masks."""
    if tokenizer.is_trained_here:
        return prompt_ids(tokenizer, texts)[:, 1:]
    return tokenizer.tokenize(texts)


def mask_candidates(tokenizer: Tokenizer) -> tf.Tensor:
    """(2, vocabulary): the pieces for a mask that follows no space, and for one that does."""
    pieces = continuation(tokenizer, tf.range(tokenizer.vocabulary_size)[:, None])
    fits = tf.stack([tf.strings.regex_full_match(pieces, r" ?[^\s\pC\x{FFFD}]+")] * 2)
    begins_word = tf.strings.regex_full_match(pieces, " .*")
    return fits & tf.stack([~begins_word, begins_word]) if tokenizer.is_trained_here else fits


def names_of(tokenizer: Tokenizer, ids: Sequence[int]) -> list[str]:
    """Something to show for each id: its text, its bytes, or what it is for."""
    special = dict(zip(tokenizer.special_ids, tokenizer.special_names, strict=True))
    both = ((each, tokenizer.piece_bytes.all[each]) for each in ids)
    return [special.get(each, piece.decode(errors="backslashreplace")) for each, piece in both]
