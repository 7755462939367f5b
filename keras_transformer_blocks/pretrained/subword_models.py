"""Each kind of `model` in a tokenizer.json, with its steps, as fields of a `Definition`."""

import base64
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import sentencepiece
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.text.strings import SPACE
from keras_transformer_blocks.text.subwords import CONTINUATION
from keras_transformer_blocks.text.vocabulary import SPACE_MARK

Fields = dict[str, Any]  # and under "ids", the id of each piece
_ModelProto: Any = sentencepiece_model_pb2.ModelProto  # type: ignore[attr-defined]
_Piece = _ModelProto.SentencePiece

# Letter by letter, so that a word's last sigma is like the others.
LOWERING = [["replace", "Σ", "σ"], ["lower"]]
_CONTROLS = r"[\x00-\x08\x0B\x0C\x0E-\x1F\x7F-\x9F\p{Cf}\p{Co}\x{FFFD}]"
_IDEOGRAPHS = (
    r"[\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2B81F}"
    r"\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}]"
)
# GPT-2 leaves the last space of a run to the next word, by a lookahead that RE2 does not have.
# Cutting before that space first has the same effect.
_GPT2_SPLITS = [
    f"[{SPACE}]?[^{SPACE}]+",
    rf"'(?:[stmd]|re|ve|ll)| ?\pL+| ?\pN+| ?[^{SPACE}\pL\pN]+",
]


def steps_of(description: Settings, name: str, kinds: Collection[str]) -> list[Settings]:
    """The `normalizer`, `pre_tokenizer` or `post_processor` as a flat list."""

    def flat(step: dict[str, Any]) -> list[dict[str, Any]]:
        if step.get("type") != "Sequence":
            return [step] if step else []
        (inner,) = (value for value in step.values() if isinstance(value, list))
        return [each for part in inner for each in flat(part)]

    steps = flat(description.get(name, {}))
    for step in steps:
        description.part({name: step["type"]}).one_of(name, kinds)
    return list(map(description.part, steps))


def wordpiece(description: Settings, model: Settings) -> Fields:
    model.expect(continuing_subword_prefix=CONTINUATION)
    steps = []
    for normalizer in steps_of(description, "normalizer", ["BertNormalizer"]):
        lower = normalizer.get("lowercase", True)
        if normalizer.get("clean_text", True):
            steps.append(["replace", _CONTROLS, ""])
        if normalizer.get("handle_chinese_chars", True):
            steps.append(["replace", _IDEOGRAPHS, r" \0 "])
        if normalizer.get("strip_accents", lower):
            steps += [["unicode", "NFD"], ["replace", r"\p{Mn}", ""]]
        if lower:
            steps += LOWERING
    if not steps_of(description, "pre_tokenizer", ["BertPreTokenizer"]):
        raise description.refusal("pre_tokenizer", "it must be BertPreTokenizer")
    return {
        "subwords": "wordpiece",
        "ids": model["vocab"],
        "unknown_id": model["vocab"][model["unk_token"]],
        "normalizing_steps": steps,
        "word_patterns": [rf"[{SPACE}]+|[[:punct:]\pP]"],
        "longest_word": model.get("max_input_chars_per_word", 100),
    }


def unigram(description: Settings, model: Settings) -> Fields:
    model.expect(byte_fallback=False)
    reserved = {token["content"] for token in description.get("added_tokens", [])}
    kinds = [_Piece.CONTROL if piece in reserved else _Piece.NORMAL for piece, _ in model["vocab"]]
    kinds[model["unk_id"]] = _Piece.UNKNOWN
    pieces = zip(model["vocab"], kinds, strict=True)
    proto = _proto("UNIGRAM", ((piece, score, kind) for (piece, score), kind in pieces))
    # SentencePiece itself strips spaces and joins their runs, as `Replace` and `Strip` do.
    for normalizer in steps_of(description, "normalizer", ["Precompiled", "Replace", "Strip"]):
        normalizer.expect(pattern={"Regex": " {2,}"})
        if rules := normalizer.get("precompiled_charsmap"):
            proto.normalizer_spec.precompiled_charsmap = base64.b64decode(rules)
    for step in steps_of(description, "pre_tokenizer", ["WhitespaceSplit", "Metaspace"]):
        step.expect(replacement=SPACE_MARK, add_prefix_space=True, prepend_scheme="always")
    # Without rules of its own, SentencePiece knows no white space but the plain one.
    has_rules = proto.normalizer_spec.precompiled_charsmap
    return {
        "subwords": "sentencepiece",
        "ids": {piece: index for index, (piece, _) in enumerate(model["vocab"])},
        "unknown_id": model["unk_id"],
        "normalizing_steps": [["replace", r"\x85" if has_rules else f"[{SPACE}]", " "]],
        "sentencepiece_model": base64.b64encode(proto.SerializeToString()).decode(),
    }


def byte_pairs(description: Settings, model: Settings) -> Fields:
    if model.get("byte_fallback"):
        raise model.refusal("byte_fallback", "of BPE tokenizers, only byte-level ones are")
    model.expect(
        dropout=0, continuing_subword_prefix="", end_of_word_suffix="", ignore_merges=False
    )
    steps = [["unicode", each["type"]] for each in steps_of(description, "normalizer", ["NFC"])]
    cutters = steps_of(description, "pre_tokenizer", ["Digits", "ByteLevel"])
    if not cutters or cutters[-1]["type"] != "ByteLevel":
        raise description.refusal("pre_tokenizer", "it must end with ByteLevel")
    *others, last = cutters
    last.expect(use_regex=True)
    splits = []
    for step in others:
        step.expect(type="Digits")
        last.expect(add_prefix_space=False)
        splits.append(r"\pN" if step.get("individual_digits") else r"\pN+")
    if last.get("add_prefix_space"):
        steps.append(["replace", "^[^ ]", r" \0"])

    scores = {piece: 0.0 for piece in model["vocab"] if len(piece) == 1}
    for rank, merge in enumerate(model["merges"], 1):
        scores.setdefault("".join(merge.split(" ") if isinstance(merge, str) else merge), -rank)
    pieces = [(piece, score, _Piece.NORMAL) for piece, score in scores.items()]
    proto = _proto("BPE", [("<no piece>", 0.0, _Piece.UNKNOWN), *pieces])
    proto.normalizer_spec.add_dummy_prefix = False
    proto.normalizer_spec.precompiled_charsmap = _idle_rules()
    return {
        "subwords": "byte_pairs",
        "ids": model["vocab"],
        "normalizing_steps": steps,
        "word_patterns": [*splits, *_GPT2_SPLITS],
        "sentencepiece_model": base64.b64encode(proto.SerializeToString()).decode(),
    }


def _idle_rules() -> bytes:
    """One rule, for a character that spells no byte. Without any, the op logs a line of its own."""
    sentencepiece.set_min_log_level(2)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rules.tsv").write_text("FDD0\tFDD1\n")
        normalizer = sentencepiece.SentencePieceNormalizer(rule_tsv=f"{folder}/rules.tsv")
    return _ModelProto.FromString(
        normalizer.serialized_model_proto()
    ).normalizer_spec.precompiled_charsmap


def _proto(kind: str, pieces: Iterable[tuple[str, float, int]]) -> Any:
    entries = [_Piece(piece=piece, score=score, type=role) for piece, score, role in pieces]
    return _ModelProto(pieces=entries, trainer_spec={"model_type": kind})


def parse_sentencepiece(checkpoint: Checkpoint, file: str) -> Any:
    try:
        model = _ModelProto.FromString(checkpoint.read(file))
    except DecodeError:
        model = None
    if model is None or not model.pieces:
        raise UsageError(f"{file} of {checkpoint.name} is not a SentencePiece model.")
    return model
