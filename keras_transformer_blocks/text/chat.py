"""The ids that a chat model reads for a conversation, by ops that an export can hold."""

import itertools
import re
from collections.abc import Mapping
from typing import Any, TypedDict

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.choices import ROLES
from keras_transformer_blocks.text.framing import prompt_ids
from keras_transformer_blocks.text.imported import ImportedTokenizer
from keras_transformer_blocks.text.messages import ASSISTANT, SYSTEM, USER, Turns
from keras_transformer_blocks.text.ragged import lengths_of
from keras_transformer_blocks.text.strings import SPACE, literal, repair_utf8, without
from keras_transformer_blocks.text.tokenizer import Tokenizer


class Gap(TypedDict):
    """What a template writes between two contents. Runs store this as JSON."""

    text: str
    strips_before: bool  # the white space of the content before it
    strips_after: bool


Gaps = Mapping[str, Gap]  # by "one role>the next", where "start" and "reply" stand for the ends
_BEFORE, _AFTER = (*ROLES, "start"), (*ROLES, "reply")
_END = len(ROLES)
_BLANKS = rf"[{SPACE}\x1c-\x1f]+"  # as Python strips them


def plain_gaps(tokenizer: Tokenizer) -> Gaps:
    """For a model without a template: a line such as "User: Hello" for each turn."""
    names = dict(zip(tokenizer.special_ids, tokenizer.special_names, strict=True))
    start, labels = "".join(names[each] for each in tokenizer.ids_before), {"reply": "Assistant:"}
    labels |= {role: f"{role.capitalize()}: " for role in ROLES}
    return {
        f"{first}>{second}": _plain((start if first == "start" else "\n") + labels[second])
        for first, second in itertools.product(_BEFORE, _AFTER)
        if second != "reply" or first == "user"
    }


def _plain(text: str) -> Gap:
    return Gap(text=text, strips_before=False, strips_after=False)


class ChatFormat:
    """Writes turns as a template does. No content is read as one of the template's own marks."""

    def __init__(self, tokenizer: Tokenizer, gaps: Gaps) -> None:
        self._tokenizer, self._gaps = tokenizer, gaps
        texts = {name: gap["text"] for name, gap in gaps.items()}
        self._tokens = set(getattr(tokenizer, "special_spellings", ()))
        added = getattr(tokenizer, "added_spellings", ())
        self._tokens |= {t for t in added if t.strip() and any(t in gap for gap in texts.values())}
        # Marks of ordinary text, such as "[/INST]". The first gap may also have whole sentences.
        dividers = "|".join([r"\s", *map(re.escape, self._tokens)])
        self._words = {
            word
            for name, text in texts.items()
            for word in re.split(dividers, text)
            if word[1:] and (word[0] in "<[" if name.startswith("start") else not word.isalnum())
        }
        has_space = texts.get("user>assistant") == texts["user>reply"] + " "
        self.reply_has_space = tokenizer.puts_space_in_front or has_space

    def _of_gaps(self, field: str, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        """For each pair of roles, a field of its `Gap`, or whether it "exists"."""
        names = map(">".join, itertools.product(_BEFORE, _AFTER))
        gaps: Any = ({**self._gaps.get(n, _plain("")), "exists": n in self._gaps} for n in names)
        return tf.gather([gap[field] for gap in gaps], first * len(_AFTER) + second)

    def allows(self, turns: Turns, count: tf.Tensor) -> tf.Tensor:
        """For each conversation, whether the template can write its order of roles."""
        earlier, later = _neighbours(turns)
        is_fine = self._of_gaps("exists", earlier, turns.roles)
        is_fine &= self._of_gaps("exists", turns.roles, later)
        return tf.math.unsorted_segment_sum(tf.cast(~is_fine, tf.int32), turns.rows, count) == 0

    def ids(self, turns: Turns, count: tf.Tensor) -> tf.RaggedTensor:
        """Of `count` conversations. One that ends with a user's turn asks for a reply."""
        (earlier, later), roles, texts = _neighbours(turns), turns.roles, turns.contents
        next_roles = tf.where((later == _END) & (roles == ASSISTANT), USER, later)  # in training
        strips = self._of_gaps("strips_after", earlier, roles)
        texts = tf.where(strips, without(texts, f"^{_BLANKS}"), texts)
        strips = self._of_gaps("strips_before", roles, next_roles)
        texts = tf.where(strips, without(texts, f"{_BLANKS}$"), texts)
        texts = without(texts, ImportedTokenizer.BREAK)  # or it could hide a mark from these two
        texts = _broken(texts, self._words, "\u200b")
        texts = _broken(texts, self._tokens, ImportedTokenizer.BREAK)
        closing = tf.where(later == _END, self._of_gaps("text", roles, later), "")
        written = self._of_gaps("text", earlier, roles) + texts + closing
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

        def narrowed(step: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, ...]:
            # Both ends come first, since most rows fit whole, and some in no way.
            middle = tf.where(step == 0, low, tf.where(step == 1, high - 1, (low + high) // 2))
            is_open = low < high
            fits = is_open & (lengths_of(ids_without(tf.where(is_open, middle, totals))) <= room)
            return (
                step + 1,
                tf.where(is_open & ~fits, middle + 1, low),
                tf.where(fits, middle, high),
            )

        hopeless = totals - room * tf.minimum(self._tokenizer.bytes_per_token, tf.int32.max // room)
        _, dropped, _ = tf.while_loop(
            lambda _, low, high: tf.reduce_any(low < high),
            narrowed,
            (0, tf.maximum(hopeless, 0), totals),
            (tf.TensorShape([]), *[tf.TensorShape([None])] * 2),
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
