"""A model that writes: `generate()` for the encoder-decoder and the decoder-only kind."""

from typing import TYPE_CHECKING, Any

import keras
from keras import ops

from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.layers.base import Tensor
from keras_transformer_blocks.models.token_model import TokenModel

if TYPE_CHECKING:
    from keras_transformer_blocks.decoding.state import State, Step
    from keras_transformer_blocks.models.generation import Generator


class GeneratingModel(TokenModel):
    """Has a `decoder`, whose output `head`, or else the target embedding, turns into logits."""

    _generator: "Generator | None" = None

    def _add_output(
        self, size: int, tie_embeddings: bool, start_id: int, end_id: int, output_bias: bool = False
    ) -> None:
        self.output_vocabulary_size = size
        self.tie_embeddings = tie_embeddings
        self.start_id = self._check_special_id("start_id", start_id, size)
        self.end_id = self._check_special_id("end_id", end_id, size)
        self.head = None if tie_embeddings else self._new_embedding(size, "output_embedding")
        self._add_output_bias(output_bias)

    def _scaled(self, hidden: Tensor) -> Tensor:
        """The decoder's output, as the output table reads it."""
        return hidden

    def _target_embedding(self) -> keras.Layer:
        return self.embedding

    def _output_table(self) -> Tensor:
        return (self._target_embedding() if self.head is None else self.head).embeddings

    def _start_decoding(self, ids: Tensor) -> "tuple[Tensor, State]":
        """The prompts, padded on the left, and the state after all but their last tokens."""
        raise NotImplementedError

    def _default_limits(self, lengths: Tensor) -> Tensor:
        """From each row's own length, so that no row's result depends on its batch."""
        raise NotImplementedError

    def _new_step(self) -> "Step":
        from keras_transformer_blocks.models import cache

        # Transposed once, here: a transposing product inside the loop is slower. A table in
        # blocks would be a little faster with oneDNN, but three times as slow without it.
        projection = ops.transpose(ops.cast(self._output_table(), self.compute_dtype))

        def step(tokens: Tensor, state: "State") -> "tuple[Tensor, State]":
            x, state = cache.advance(self.decoder, self._target_embedding()(tokens), state)
            return self._with_output_bias(ops.matmul(self._scaled(x), projection)), state

        return step

    def generate(
        self,
        ids: Any,
        *,
        beams: int = 1,
        max_new_tokens: Any = None,
        min_new_tokens: int = 0,
        first_id: int | None = None,
        length_penalty: float = 1.0,
        early_stopping: bool = False,
        n_best: int | None = None,
        temperature: Any = None,
        top_k: Any = None,
        top_p: Any = None,
        seed: Any = None,
        repetition_penalty: Any = None,
        no_repeat_ngram_size: Any = None,
    ) -> dict[str, Tensor]:
        """Write a target for each source, or continue each prompt, with a key-value cache.

        It needs the TensorFlow backend, and also runs inside a `tf.function`. `max_new_tokens`,
        and the arguments from `temperature` on, take one value or one for each row.

        Args:
            ids: `(batch, length)` with padding, or lists of different lengths.
            beams: 1 is greedy search, or sampling.
            max_new_tokens: The end token counts. By default twice the source's length plus 10,
                or 64 after a prompt. A learned position table ends the output sooner.
            min_new_tokens: The end token cannot come before so many others.
            first_id: Every output begins with this token.
            length_penalty: Outputs are ranked by `log_probability / length^length_penalty`.
            early_stopping: End a row's beam search as soon as it has `beams` finished outputs.
            n_best: Return this many outputs for each row, best first, on a new second axis.
            temperature, top_k, top_p, seed: Any of these turns sampling on. Temperature 0 is
                greedy; `top_k=0` and `top_p=1` keep all tokens. One seed gives row `i` the seed
                `seed + i`.
            repetition_penalty: Above 1, lowers the logits of tokens that have occurred.
            no_repeat_ngram_size: No run of this many tokens occurs twice; 0 allows any.

        Returns:
            A dict of tensors. `ids` is `(batch, length)`: the new tokens with the end token, then
            padding. `lengths`, `ranking_scores`, `log_probabilities` and `truncated` (the limit
            came before the end token) are `(batch,)`.

        Example:
            >>> model = ktb.models.Transformer(50, 16, 1, num_heads=2, intermediate_dim=32)
            >>> model.generate([[5, 6, 3], [7, 3]], beams=4, n_best=2)["ranking_scores"].shape
            TensorShape([2, 2])
        """
        checks.check_tensorflow_backend("`generate()`")
        from keras_transformer_blocks.models.generation import Generator, Search

        if self._generator is None:
            self._generator = Generator(self)
        row_options = {
            "max_new_tokens": max_new_tokens,
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "seed": seed,
            "repetition_penalty": repetition_penalty,
            "no_repeat_ngram_size": no_repeat_ngram_size,
        }
        if first_id is not None:
            self._check_special_id("first_id", first_id, self.output_vocabulary_size)
        search = Search(beams, length_penalty, early_stopping, min_new_tokens, first_id, n_best)
        return self._generator(ids, search, row_options)

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("tie_embeddings", "start_id", "end_id")}
        return {**super().get_config(), **own}
