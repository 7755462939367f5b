"""Token healing, for a prompt that ends inside a token.

In training, a space belongs to the word after it, and "shirt" is never "sh" and then "irt". So the
prompt gives up such an ending, and the output's first token must spell that ending and more.
"""

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.models import CausalLM
from keras_transformer_blocks.tasks import bridge
from keras_transformer_blocks.text.framing import prompt_ids
from keras_transformer_blocks.text.ragged import lengths_of, where_true
from keras_transformer_blocks.text.strings import matches, without
from keras_transformer_blocks.text.tokenizer import Tokenizer

_READ = 24  # tokens at a prompt's end, from which the model judges where its last token begins


def ids_to_heal(tokenizer: Tokenizer, texts: tf.Tensor) -> tf.RaggedTensor:
    """As `prompt_ids`, but the last space of an indentation is a token, as it is before a word."""
    pieces = tokenizer.piece_bytes.all
    if tokenizer.puts_space_in_front:  # SentencePiece has no tokens of several spaces
        return prompt_ids(tokenizer, texts)
    is_indented = matches(texts, r".*\s ")
    ids = prompt_ids(tokenizer, tf.where(is_indented, without(texts, " $"), texts))
    space = len(pieces) - 1 - pieces[::-1].index(b" ")  # an earlier one is a fallback for the byte
    spaces = where_true(tf.fill(tf.shape(texts), space), is_indented)
    return tf.concat([ids, spaces], axis=1)


def heal(
    model: CausalLM, tokenizer: Tokenizer, prompts: tf.RaggedTensor, in_words: bool
) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
    """Each prompt without the ending that the model finds likeliest to begin a longer token.

    That may be no ending at all. Without `in_words` it can only be a space, as for an import, whose
    other prompts are read as in transformers. Column `k` below is for the last `k` tokens.

    It also returns the tokens that may come first, `(rows, vocabulary)`, and each ending's size.
    """
    most, pattern = (6, r" ?\S+| ") if in_words else (1, " ")
    read, counts = prompts[:, -_READ:], tf.range(most + 1)
    places = lengths_of(read)[:, None] - counts
    dense = read.to_tensor(tokenizer.padding_id, shape=[None, _READ + 1])
    ids = tf.gather(dense, tf.maximum(places, 0), batch_dims=1)
    pieces = tf.gather(tokenizer.pieces, ids)
    joined = [tf.strings.reduce_join(pieces[:, k:0:-1], axis=1) for k in range(most + 1)]
    endings = tf.stack(joined, axis=1)
    endings = tf.where(matches(endings, pattern) & (places > 0), endings, "")
    choices = _longer_pieces(tokenizer, endings)
    is_possible = tf.reduce_any(choices, axis=2)

    def likeliest() -> tf.Tensor:
        rows = tf.broadcast_to(tf.range(tf.shape(places)[0])[:, None], tf.shape(places))
        before = tf.reshape(tf.stack([rows, tf.maximum(places - 1, 0)], axis=2), [-1, 2])
        # Of a known length, so that an export needs no blockwise attention for it.
        short = dense[:, : min(_READ, model.position_limit or _READ)]
        logits = tf.reshape(bridge.outputs_at(model, short, before), tf.shape(choices))
        chances = tf.nn.log_softmax(tf.cast(logits, tf.float32))
        # Each is the log of an ending's chance inside a longer token, over its chance as it stands.
        as_it_stands = tf.where(counts > 0, tf.gather(chances, ids, batch_dims=2), 0.0)
        inside = tf.reduce_logsumexp(tf.where(choices, chances, tf.float32.min), axis=2)
        gains = inside - tf.cumsum(as_it_stands, axis=1)
        return tf.argmax(tf.where(is_possible & (gains > 0), gains, 0.0), 1, tf.int32)

    count = tf.cond(tf.reduce_any(is_possible), likeliest, lambda: 0 * places[:, 0])
    return (
        tf.gather(prompts, tf.ragged.range(lengths_of(prompts) - count), batch_dims=1),
        tf.gather(choices, count, batch_dims=1) | (count == 0)[:, None],
        tf.strings.length(tf.gather(endings, count, batch_dims=1)),
    )


def _longer_pieces(tokenizer: Tokenizer, texts: tf.Tensor) -> tf.Tensor:
    """On a new last axis, the pieces that begin with each text and go on. An empty one has none."""
    distinct, places = tf.unique(tf.reshape(texts, [-1]))
    shape = [tf.size(distinct), tokenizer.vocabulary_size]
    sizes = tf.broadcast_to(tf.strings.length(distinct)[:, None], shape)
    starts = tf.strings.substr(tf.broadcast_to(tokenizer.pieces, shape), 0 * sizes, sizes)
    goes_on = (sizes > 0) & (sizes < tf.strings.length(tokenizer.pieces))
    return tf.gather((starts == distinct[:, None]) & goes_on, tf.reshape(places, tf.shape(texts)))
