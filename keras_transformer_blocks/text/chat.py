"""The ids that a chat model reads for a conversation, by ops that an export can hold."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.choices import ROLES
from keras_transformer_blocks.text.framing import prompt_ids
from keras_transformer_blocks.text.imported import ImportedTokenizer
from keras_transformer_blocks.text.messages import SYSTEM, USER, Turns
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.strings import SPACE, literal, repair_utf8, without
from keras_transformer_blocks.text.tokenizer import Tokenizer

# By "one role>the next", the template's text between two contents, and whether it strips the white
# space before and after itself. "start" and "reply" stand for the ends. Runs store this as JSON.
Gaps = Mapping[str, Any]
_BEFORE, _AFTER = (*ROLES, "start"), (*ROLES, "reply")
_END = len(ROLES)
_BLANKS = rf"[{SPACE}\x1c-\x1f]+"  # as Python strips them


def plain_gaps(tokenizer: Tokenizer) -> Gaps:
    """For a model without a template: a line such as "User: Hello" for each turn."""
    names = dict(zip(tokenizer.special_ids, tokenizer.special_names, strict=True))
    start, labels = "".join(names[each] for each in tokenizer.ids_before), {"reply": "Assistant:"}
    labels |= {role: f"{role.capitalize()}: " for role in ROLES}
    return {
        f"{first}>{second}": [(start if first == "start" else "\n") + labels[second], False, False]
        for first, second in itertools.product(_BEFORE, _AFTER)
        if second != "reply" or first == "user"
    }


class ChatFormat:
    """Writes turns as a template does. No content is read as one of the template's own marks."""

    def __init__(self, tokenizer: Tokenizer, gaps: Gaps) -> None:
        self._tokenizer, self._gaps = tokenizer, gaps
        texts = {name: gap[0] for name, gap in gaps.items()}
        self._tokens = set(getattr(tokenizer, "special_spellings", ()))
        added = getattr(tokenizer, "added_spellings", ())
        self._tokens |= {t for t in added if t.strip() and any(t in gap for gap in texts.values())}
        # Where only plain text divides the roles, such as "[/INST]", a content could spell it.
        between = (texts.get("user>assistant", ""), texts.get("assistant>user", ""))
        is_plain = not all(any(token in gap for token in self._tokens) for gap in between)
        texts.pop("start>user")  # which may hold a default system turn
        divided = re.split(
            "|".join([r"\s", *map(re.escape, self._tokens)]), " ".join(texts.values())
        )
        self._words = {word for word in divided if is_plain and word[1:] and not word.isalnum()}
        reply, turn = texts["user>reply"], between[0]
        self.reply_has_space = tokenizer.puts_space_in_front or turn == f"{reply} "

    def _gaps_between(self, first: tf.Tensor, second: tf.Tensor, field: int) -> tf.Tensor:
        """Field 3 says whether the template has such a gap."""
        names = map(">".join, itertools.product(_BEFORE, _AFTER))
        rows = [[*self._gaps.get(name, ["", False, False]), name in self._gaps] for name in names]
        return tf.gather([row[field] for row in rows], first * len(_AFTER) + second)

    def allows(self, turns: Turns, count: tf.Tensor) -> tf.Tensor:
        """For each conversation, whether the template can write its order of roles."""
        earlier, later = _neighbours(turns)
        is_last_fine = self._gaps_between(turns.roles, later, 3)
        is_fine = self._gaps_between(earlier, turns.roles, 3) & is_last_fine
        return tf.math.unsorted_segment_sum(tf.cast(~is_fine, tf.int32), turns.rows, count) == 0

    def ids(self, turns: Turns, count: tf.Tensor) -> tf.RaggedTensor:
        """Of `count` conversations. One that ends with a user's turn asks for a reply."""
        (earlier, later), roles, texts = _neighbours(turns), turns.roles, turns.contents
        texts = tf.where(
            self._gaps_between(earlier, roles, 2), without(texts, f"^{_BLANKS}"), texts
        )
        texts = tf.where(self._gaps_between(roles, later, 1), without(texts, f"{_BLANKS}$"), texts)
        texts = without(texts, ImportedTokenizer.BREAK)  # or it could hide a mark from these two
        texts = _broken(texts, self._words, "\u200b")
        texts = _broken(texts, self._tokens, ImportedTokenizer.BREAK)
        closing = tf.where(later == _END, self._gaps_between(roles, later, 0), "")
        written = self._gaps_between(earlier, roles, 0) + texts + closing
        whole = tf.strings.unsorted_segment_join(written, turns.rows, count)
        if isinstance(self._tokenizer, ImportedTokenizer):
            return self._tokenizer.ids_of(self._tokenizer.spellings(whole, has_breaks=True))
        return prompt_ids(self._tokenizer, whole)

    def latest_ids(self, turns: Turns, room: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """The ids, less the oldest turns where they exceed a row's `room`; and which rows lost any.

        A binary search finds the fewest bytes to drop. A row still exceeds its room only if its
        system turn does.
        """
        count = tf.size(room)
        sizes = tf.where(turns.roles == SYSTEM, 0, tf.strings.length(turns.contents) + 1)
        totals = tf.math.unsorted_segment_sum(sizes, turns.rows, count)
        starts = tf.cumsum(sizes, exclusive=True)
        starts -= tf.gather(tf.cumsum(totals, exclusive=True), turns.rows)

        def ids_without(dropped: tf.Tensor) -> tf.RaggedTensor:
            return self.ids(_without_oldest(turns, starts, tf.gather(dropped, turns.rows)), count)

        def narrowed(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            middle = tf.where(low == 0, 0, (low + high) // 2)  # most conversations fit whole
            fits = lengths_of(ids_without(middle)) <= room
            return tf.where(fits, low, tf.minimum(middle + 1, high)), tf.where(fits, middle, high)

        hopeless = totals - room * tf.minimum(self._tokenizer.bytes_per_token, tf.int32.max // room)
        dropped, _ = tf.while_loop(
            lambda low, high: tf.reduce_any(low < high),
            narrowed,
            (tf.maximum(hopeless, 0), totals),
            (tf.TensorShape([None]),) * 2,
        )
        return ids_without(dropped), dropped > 0


def _neighbours(turns: Turns) -> tuple[tf.Tensor, tf.Tensor]:
    """For each turn, the role before it and the role after it."""
    rows, roles = (tf.pad(each, [[1, 1]], constant_values=-1) for each in turns[:2])
    earlier = tf.where(rows[:-2] == turns.rows, roles[:-2], _END)
    return earlier, tf.where(rows[2:] == turns.rows, roles[2:], _END)


def _without_oldest(turns: Turns, starts: tf.Tensor, dropped: tf.Tensor) -> Turns:
    """What is left begins with a user's turn. Only the last turn is ever cut, from its start."""
    is_last = _neighbours(turns)[1] == _END
    begins = ((starts >= dropped) & (turns.roles == USER)) | (dropped == 0) | is_last
    places = tf.range(tf.size(starts))
    candidates = tf.where(begins, places, tf.int32.max)
    first = tf.gather(tf.math.segment_min(candidates, turns.rows), turns.rows)
    sizes = tf.strings.length(turns.contents)
    cut = tf.where(is_last, tf.clip_by_value(dropped - starts, 0, sizes), 0)
    contents = tf.strings.substr(turns.contents, cut, sizes)
    contents = tf.where(cut > 0, without(repair_utf8(contents), r"^\x{FFFD}+"), contents)
    return turns._replace(contents=contents).only((places >= first) | (turns.roles == SYSTEM))


def _broken(texts: tf.Tensor, marks: set[str], divider: str) -> tf.Tensor:
    """With `divider` after the first character of each of the `marks` in them."""
    for first, group in itertools.groupby(sorted(marks), key=lambda mark: mark[0]):
        rests = "|".join(literal(mark[1:]) for mark in group)
        texts = tf.strings.regex_replace(texts, f"({literal(first)})({rests})", rf"\1{divider}\2")
    return texts
