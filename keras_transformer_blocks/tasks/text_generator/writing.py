"""From prompts or conversations to a generator's outputs, for Python and for the export."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.decoding.stops import automaton_for, listening
from keras_transformer_blocks.models import CausalLM
from keras_transformer_blocks.serving.requests import finite
from keras_transformer_blocks.tasks import bridge
from keras_transformer_blocks.tasks.base import Outputs
from keras_transformer_blocks.tasks.text_generator.healing import heal, ids_to_heal
from keras_transformer_blocks.tasks.text_generator.streaming import Listener
from keras_transformer_blocks.text import framing
from keras_transformer_blocks.text.chat import ChatFormat
from keras_transformer_blocks.text.messages import Turns, parsed
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.stops import before_stop, settled
from keras_transformer_blocks.text.strings import as_valid_text, without, without_broken_end
from keras_transformer_blocks.text.tokenizer import continuation


class _Prompts(NamedTuple):
    ids: tf.RaggedTensor
    lengths: tf.Tensor  # before any healing
    reasons: tf.Tensor  # "input" for a row that was cut, or "invalid"
    is_answered: tf.Tensor
    first_choices: Any = None
    repeated: Any = None  # how many bytes of each output its prompt already has
    has_space: bool = False  # before an output, as a part of the template


def slides(model: CausalLM) -> bool:
    """Whether the model works the same at any place in a text, however long."""
    is_local = model.options.sliding_window is not None and not model.options.global_every
    return is_local and model.decoder.added_positions is None


def write(
    task: Any,
    texts: tf.Tensor,
    limits: tf.Tensor,
    reserved: tf.Tensor,
    *,
    stop: Sequence[str],
    system: str | None,
    is_json: bool = False,
    listener: Listener | None = None,
    **search: Any,
) -> Outputs:
    """At most `limits` tokens for each text. A long prompt is cut to leave `reserved` of them."""
    length, tokenizer = task.max_length, task.tokenizer
    # The last new token is never read, so it needs no room.
    room = (
        0 * limits + length
        if slides(task.model)
        else tf.maximum(length + 1 - reserved, length // 2)
    )
    if is_json or system is not None:
        prompts = _of_conversations(task, texts, room, is_json, system)
    else:
        prompts = _of_texts(task, texts, room, search["first_id"] is None)
    if not slides(task.model):
        limits = tf.minimum(limits, length + 1 - prompts.lengths)
    repeated = 0 * limits if prompts.repeated is None else prompts.repeated
    if prompts.first_choices is not None:
        search["first_choices"] = prompts.first_choices
    if stop and not search["min_new_tokens"]:  # which would rule out the end token after a stop
        skip = tokenizer.bytes_per_token if tokenizer.is_trained_here else 1
        own, pieces = tuple(each.encode() for each in stop), tokenizer.piece_bytes.all
        search["automaton"] = automaton_for(own, pieces, skip)
        search["first_states"] = repeated + int(prompts.has_space)

    def text_of(ids: tf.Tensor) -> tf.Tensor:
        written = continuation(tokenizer, ids)
        sizes = tf.strings.length(written)
        new = without_broken_end(tf.strings.substr(written, tf.minimum(repeated, sizes), sizes))
        return without(new, "^ ") if prompts.has_space else new

    def hear(token: int) -> bool:
        heard.append(token)
        text = before_stop(whole := text_of(tf.constant([heard])[:, 1:]), stop)
        has_enough = listener is not None and listener(settled(text[0].numpy().decode(), stop))
        return has_enough or (not search["min_new_tokens"] and bool(text[0] != whole[0]))

    with contextlib.ExitStack() as stack:
        heard: list[int] = []
        if listener is not None and search["beams"] == 1:
            search["ticket"] = stack.enter_context(listening(hear))
        limits = tf.where(prompts.is_answered, limits, 1)
        found = bridge.generate(task.model, prompts.ids, max_new_tokens=limits, **search)
    text = before_stop(whole := text_of(found["ids"]), stop)
    is_unfinished = found["truncated"] & (text == whole)
    reasons = tf.where((prompts.reasons == "") & is_unfinished, "length", prompts.reasons)
    return {
        "text": tf.where(prompts.is_answered, text, ""),
        "score": finite(tf.where(prompts.is_answered, found["log_probabilities"], tf.float32.min)),
        "truncated": reasons != "",
        "reason": reasons,
    }


def _of_texts(task: Any, texts: tf.Tensor, room: tf.Tensor, may_heal: bool) -> _Prompts:
    tokenizer = task.tokenizer
    ending, is_part = framing.truncate_text(tokenizer, texts, task.max_length, from_end=True)
    # In training, a completion began with a token of its own, whatever its prompt ended with.
    heals = may_heal and task.learned_from != "completions"
    ids, was_cut = _last((ids_to_heal if heals else framing.prompt_ids)(tokenizer, ending), room)
    prompts = _Prompts(ids, lengths_of(ids), tf.where(is_part | was_cut, "input", ""), room > 0)
    if not heals:
        return prompts
    # A model that does not say what it learned from may have learned from completions.
    in_words = tokenizer.is_trained_here and task.learned_from is not None
    ids, first_choices, repeated = heal(task.model, tokenizer, ids, in_words)
    return prompts._replace(ids=ids, first_choices=first_choices, repeated=repeated)


def _of_conversations(
    task: Any, texts: tf.Tensor, room: tf.Tensor, is_json: bool, system: str | None
) -> _Prompts:
    """A row whose system turn does not fit gets no answer, since that turn may not be cut."""
    chat, count = ChatFormat(task.tokenizer, task.chat_format), tf.size(texts)
    turns, is_valid = parsed(texts) if is_json else (Turns.of_users(texts), room > 0)
    turns = turns if system is None else turns.with_system(as_valid_text(system), count)
    is_valid &= chat.allows(turns, count)
    ids, was_cut = chat.latest_ids(turns, room)
    is_too_long = lengths_of(ids) > room
    ids, _ = _last(ids, tf.where(is_valid & ~is_too_long, room, 1))  # so that it slows no batch
    reasons = tf.where(is_valid, tf.where(was_cut | is_too_long, "input", ""), "invalid")
    return _Prompts(
        ids, lengths_of(ids), reasons, is_valid & ~is_too_long, has_space=chat.reply_has_space
    )


def _last(ids: tf.RaggedTensor, room: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """As many ids as a row has room for, and which rows had more."""
    lengths = lengths_of(ids)
    places = tf.ragged.range(tf.maximum(lengths - room, 0), lengths)
    return tf.gather(ids, places, batch_dims=1), lengths > room
