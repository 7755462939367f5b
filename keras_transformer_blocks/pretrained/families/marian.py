"""Marian, the form of the OPUS-MT models (Tiedemann and Thottingal 2020). Its blocks are BART's."""

import base64
import re

import numpy as np
from keras import ops

from keras_transformer_blocks.errors import UsageError, spelled, warn
from keras_transformer_blocks.layers import SinusoidalPositionalEncoding
from keras_transformer_blocks.pretrained import assembly, generation
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.families import bart
from keras_transformer_blocks.pretrained.subword_models import parse_sentencepiece
from keras_transformer_blocks.pretrained.tokenizer_files import added_tokens, special_tokens
from keras_transformer_blocks.pretrained.tokenizer_import import new_tokenizer
from keras_transformer_blocks.pretrained.weights import Weights
from keras_transformer_blocks.tasks import Translator
from keras_transformer_blocks.text.imported import ImportedTokenizer

_LANGUAGE = re.compile(
    ">>.+<<"
)  # a model with several target languages is told one by such a token


def _tokenizer(checkpoint: Checkpoint, file: str) -> ImportedTokenizer:
    """Each side has its own SentencePiece model, and both take their ids from one table."""
    checkpoint.settings("tokenizer_config.json").expect(separate_vocabs=False)
    table = checkpoint.settings("vocab.json", required=True)
    ids = table.values
    added = added_tokens(checkpoint, ids)
    added += [{"id": ids[piece], "content": piece} for piece in filter(_LANGUAGE.fullmatch, ids)]
    special = assembly.sequence_to_sequence_ids(checkpoint)
    return new_tokenizer(
        checkpoint,
        checkpoint.config["vocab_size"],
        list(map(table.part, added)),
        ids,
        subwords="sentencepiece",
        sentencepiece_model=base64.b64encode(
            parse_sentencepiece(checkpoint, file).SerializeToString()
        ).decode(),
        unknown_id=table[special_tokens(checkpoint)["unk"]],
        ids_after=[special["end_id"]],
        **special,
    )


def _check_stored_positions(weights: Weights, positions: SinusoidalPositionalEncoding) -> None:
    for name in ("encoder.embed_positions.weight", "decoder.embed_positions.weight"):
        if name in weights:
            stored = weights.take(name)[None]
            ours = ops.convert_to_numpy(positions(np.zeros_like(stored)))
            if not np.allclose(stored, ours, atol=1e-2):  # within what bfloat16 keeps
                raise UsageError(f"`{name}` is not supported: it must hold Marian's sinusoids.")


def load(checkpoint: Checkpoint, prefix: str | None) -> Translator:
    config = checkpoint.config
    config.architecture("MarianMTModel", "MarianModel")
    config.expect(
        share_encoder_decoder_embeddings=True,
        decoder_vocab_size=config["vocab_size"],
        static_position_embeddings=True,
    )
    positions = SinusoidalPositionalEncoding(pairing="halves", dtype="float32")
    options = {**bart.shared_options(config), "position": positions}
    source, target = _tokenizer(checkpoint, "source.spm"), _tokenizer(checkpoint, "target.spm")
    defaults = generation.default_options(checkpoint, source.padding_id, has_encoder=True)
    weights = checkpoint.weights(FAMILY.base)
    bart.transfer_blocks(model := bart.new_model(options, source, weights), weights)
    _check_stored_positions(weights, positions)
    weights.finish(model)

    languages = list(filter(_LANGUAGE.fullmatch, source.definition.pieces))
    if prefix is None and len(languages) > 1:
        warn(
            "This model needs the target language before each sentence. Import it with a "
            f"{spelled('prefix')}, such as {', '.join(map(repr, languages[:10]))}."
        )
    return Translator(
        model,
        source,
        target,
        max_length=config.get("max_position_embeddings", 512),
        prefix=prefix or "",
        trained_length=assembly.SENTENCE_LENGTH,
        default_options=defaults,
    )


FAMILY = assembly.Family(load, bart.transfer_blocks, "model.")
