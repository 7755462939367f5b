"""A checkpoint's tokenizer, as an `ImportedTokenizer` for a model with so many ids."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.pretrained import subword_models
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.generation import end_ids
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.tokenizer_files import read_description, special_tokens
from keras_transformer_blocks.text.imported import Definition, ImportedTokenizer
from keras_transformer_blocks.text.strings import SPACE, literal
from keras_transformer_blocks.text.subwords import BYTE_ALPHABET

_MODELS = {
    "WordPiece": subword_models.wordpiece,
    "Unigram": subword_models.unigram,
    "BPE": subword_models.byte_pairs,
}
_PROCESSORS = ("TemplateProcessing", "BertProcessing", "RobertaProcessing", "ByteLevel")
# By kind of subwords, the piece for the byte FF, which UTF-8 does not have
_NEVER_IN_TEXT = {"byte_pairs": chr(BYTE_ALPHABET[0xFF]), "sentencepiece": "<0xFF>"}


def read_tokenizer(checkpoint: Checkpoint, size: int, **ids: int) -> ImportedTokenizer:
    """`ids` are those of `padding_id`, `start_id` and `end_id` that the model fixes."""
    description = read_description(checkpoint)
    model = description.part(description["model"])
    try:
        fields = _MODELS[model.one_of("type", _MODELS, _implied_type(model))](description, model)
        fields["ids_before"], fields["ids_after"] = _frame(description)
        fields |= _of_pairs(description)
        if checkpoint.settings("sentence_bert_config.json").get("do_lower_case"):
            fields["normalizing_steps"][:0] = subword_models.LOWERING
        added = list(map(description.part, description.get("added_tokens", [])))
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise UsageError(f"{description.place} is damaged: {error!r}.") from error
    return new_tokenizer(checkpoint, size, added, **{**fields, **ids})


def _implied_type(model: Settings) -> str:
    """Older files do not name it."""
    if "merges" in model.values:
        return "BPE"
    return "Unigram" if isinstance(model["vocab"], list) else "WordPiece"


def _frame(description: Settings) -> tuple[list[int], list[int]]:
    before: list[int] = []
    after: list[int] = []
    for step in subword_models.steps_of(description, "post_processor", _PROCESSORS):
        if "cls" in step.values:
            before, after = [step["cls"][1], *before], [*after, step["sep"][1]]
        side = before
        for entry in step.get("single", []):
            if "Sequence" in entry:
                side = after
            else:
                side += step["special_tokens"][entry["SpecialToken"]["id"]]["ids"]
    return before, after


def _of_pairs(description: Settings) -> dict[str, Any]:
    """The ids that divide two texts, and the second one's type."""
    for step in subword_models.steps_of(description, "post_processor", _PROCESSORS):
        if "sep" in step.values:
            is_bert = step["type"] == "BertProcessing"
            return {"ids_between": [step["sep"][1]] * (2 - is_bert), "second_type": int(is_bert)}
        entries = step.get("pair", [])
        if len(texts := [index for index, each in enumerate(entries) if "Sequence" in each]) == 2:
            names = (each["SpecialToken"]["id"] for each in entries[texts[0] + 1 : texts[1]])
            ids = [index for name in names for index in step["special_tokens"][name]["ids"]]
            return {"ids_between": ids, "second_type": entries[texts[1]]["Sequence"]["type_id"]}
    return {}


def new_tokenizer(
    checkpoint: Checkpoint,
    size: int,
    added: Sequence[Settings],
    ids: Mapping[str, int],
    **fields: Any,
) -> ImportedTokenizer:
    # An added token that the model has no row for is read as plain text.
    added = [token for token in added if token["id"] < size]
    named = {**ids, **{token["content"]: token["id"] for token in added}}
    special = [token["id"] for token in added if token.get("special")]
    tokens = special_tokens(checkpoint)
    pieces = _pieces(checkpoint, size, named, optional=tokens.values())
    named = {piece: index for piece, index in named.items() if index < size}

    if "start_id" not in fields:  # an encoder has no use for these two
        padding_id = named.get(tokens.get("pad", ""), checkpoint.config.get("pad_token_id", 0))
        fields["padding_id"] = padding_id
        fields["start_id"] = (fields["ids_before"] or [padding_id])[0]
        fields["end_id"] = (fields["ids_after"] or [padding_id])[-1]
    elif "padding_id" not in fields:
        # A decoder-only model with a vocabulary of its own often keeps GPT-2's ids in its config.
        if fields["end_id"] >= size:
            if tokens.get("eos") not in named:
                raise checkpoint.config.refusal("eos_token_id", f"the model has only {size} ids")
            fields["end_id"] = named[tokens["eos"]]
        if fields["start_id"] not in special:
            fields["start_id"] = fields["end_id"]
        taken = {fields["start_id"], fields["end_id"], *fields["ids_before"], *end_ids(checkpoint)}
        unused = ("", _NEVER_IN_TEXT.get(fields["subwords"]))
        spare = [index for index, piece in enumerate(pieces) if piece in unused]
        fields["padding_id"] = _spare_id(checkpoint, spare, special, taken)
    # Attention would hide the padding token, so in a text its spelling is plain text.
    added = [token for token in added if token["id"] != fields["padding_id"]]
    first_steps = [step for token in added for step in _space_steps(token)]
    return ImportedTokenizer(
        Definition(
            pieces=pieces,
            mask_id=named.get(tokens.get("mask", "")),
            special_ids=special,
            first_steps=first_steps + fields.pop("first_steps", []),
            added_ids=[token["id"] for token in added if not token.get("normalized")],
            normalized_added_ids=[token["id"] for token in added if token.get("normalized")],
            **fields,
        )
    )


def _pieces(
    checkpoint: Checkpoint, size: int, ids: Mapping[str, int], optional: Collection[str]
) -> list[str]:
    pieces = [""] * size
    for piece, index in ids.items():
        if index < size:
            pieces[index] = piece
        elif piece not in optional:
            raise UsageError(
                f"The tokenizer of {checkpoint.name} gives {piece!r} the id {index}, but the model "
                f"has only {size} ids. They do not belong together."
            )
    return pieces


def _spare_id(
    checkpoint: Checkpoint, unused: list[int], special: list[int], taken: set[int]
) -> int:
    """A padding id for a decoder-only model, which has none, or pads with its end id."""
    own = [index for index in special if index == checkpoint.config.get("pad_token_id")]
    for index in (*unused, *own, *sorted(special, reverse=True)):
        if index not in taken:
            return index
    raise UsageError(f"The tokenizer of {checkpoint.name} has no id to spare for padding.")


def _space_steps(token: Settings) -> list[list[str]]:
    """An added token may take up the white space on either side."""
    token.expect(single_word=False)
    left, right = (f"[{SPACE}]*" if token.get(side) else "" for side in ("lstrip", "rstrip"))
    pattern = f"{left}({literal(token['content'])}){right}"
    return [["replace", pattern, r"\1"]] if left or right else []
