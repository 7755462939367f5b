"""From a step's logits to the few tokens that each hypothesis may go on with."""

from keras import ops

from keras_transformer_blocks.backend.devices import for_device
from keras_transformer_blocks.backend.loops import gather, gather_by_row
from keras_transformer_blocks.backend.tensors import Tensor
from keras_transformer_blocks.decoding import processors
from keras_transformer_blocks.decoding.options import OPTIONS, ROW_OPTIONS
from keras_transformer_blocks.decoding.request import Request, is_among
from keras_transformer_blocks.decoding.top_k import IMPOSSIBLE, top_k


class Candidates:
    """Below, `rows` says which row of the request each hypothesis belongs to, and `ids` holds the
    `length` tokens that each has so far."""

    def __init__(self, request: Request) -> None:
        self._request, options = request, request.options
        self._penalizes, self._blocks, self._samples = (
            ops.any(ops.not_equal(options[name], OPTIONS[name].off))
            for name in ("repetition_penalty", "no_repeat_ngram_size", "temperature")
        )
        self._reranks = self._penalizes | self._blocks | self._samples
        self._renormalizes = options["renormalize"]
        self._has_first_id = options["first_id"] >= 0
        self._count = request.enough_candidates + len(request.banned_ids) + len(request.end_ids)

    def __call__(
        self, logits: Tensor, rows: Tensor, ids: Tensor, length: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A few `log_probabilities` a hypothesis, its best among them, and their tokens."""
        if (choices := self._request.first_choices) is not None:
            logits = ops.cond(
                ops.equal(length, 0),
                lambda: ops.where(gather(choices, rows), logits, IMPOSSIBLE),
                lambda: logits,
            )
        logits = ops.cond(
            self._renormalizes,
            lambda: logits + self._bans(_every_id(logits), length),
            lambda: logits,
        )
        return ops.cond(
            self._reranks | (self._has_first_id & ops.equal(length, 0)),
            lambda: top_k(self.log_probabilities(logits, rows, ids, length), self._count),
            lambda: self._from_best_logits(logits, length),
        )

    def log_probabilities(
        self, logits: Tensor, rows: Tensor, ids: Tensor, length: Tensor
    ) -> Tensor:
        """Of each next token, or -inf if it is ruled out. Sampling rules out all but one."""
        request, first_id = self._request, self._request.options["first_id"]
        options = gather({name: request.options[name] for name in ROW_OPTIONS}, rows)
        history = ops.concatenate([gather(request.prompts, rows), ids], axis=1)
        end, every_id = ops.shape(request.prompts)[1] + length, _every_id(logits)

        def penalized() -> Tensor:
            return processors.penalize_repetition(logits, history, options["repetition_penalty"])

        plain = ops.cond(self._penalizes, penalized, lambda: logits)
        plain = _log_softmax(plain) + self._bans(every_id, length)

        def blocked() -> Tensor:
            size = options["no_repeat_ngram_size"]
            left = processors.block_ngrams(plain, history, end, size, request.end_ids)
            if request.first_choices is not None:  # which may all be repeats
                has_choice = ops.any(left > IMPOSSIBLE, axis=1, keepdims=True)
                left = ops.where(has_choice | (length > 0), left, plain)
            return ops.cond(self._renormalizes, lambda: _log_softmax(left), lambda: left)

        forced = ops.where(ops.equal(every_id, for_device(first_id)), 0.0, IMPOSSIBLE)
        allowed = ops.cond(self._blocks, blocked, lambda: plain)
        allowed = ops.where(self._has_first_id & ops.equal(length, 0), forced, allowed)

        def sampled() -> Tensor:
            drawn = for_device(processors.sample(allowed, options, length))
            is_drawn = ops.equal(every_id, drawn[:, None])
            return ops.where(is_drawn | (options["temperature"][:, None] <= 0), allowed, IMPOSSIBLE)

        return ops.cond(self._samples, sampled, lambda: allowed)

    def _from_best_logits(self, logits: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        # A softmax takes a third of the time of its logarithm, and one value gives the normalizer.
        values, tokens = top_k(logits, self._count)
        best = gather_by_row(ops.softmax(logits), tokens[:, :1])
        relative = _unless_ruled_out(values, values - values[:, :1] + ops.log(best))
        return relative + self._bans(tokens, length), tokens

    def _bans(self, tokens: Tensor, length: Tensor) -> Tensor:
        request = self._request
        banned = is_among(tokens, request.end_ids) & (length < request.options["min_new_tokens"])
        for banned_id in set(request.banned_ids) - set(request.end_ids):
            banned = banned | ops.equal(tokens, banned_id)
        return ops.where(banned, IMPOSSIBLE, 0.0)


def _every_id(logits: Tensor) -> Tensor:
    return for_device(ops.arange(ops.shape(logits)[1], dtype="int32"))


def _log_softmax(logits: Tensor) -> Tensor:
    return _unless_ruled_out(logits, ops.log_softmax(logits))


def _unless_ruled_out(logits: Tensor, log_probabilities: Tensor) -> Tensor:
    """A step may rule out every token of a hypothesis, whose softmax is then NaN."""
    return ops.where(ops.equal(logits, IMPOSSIBLE), IMPOSSIBLE, log_probabilities)
