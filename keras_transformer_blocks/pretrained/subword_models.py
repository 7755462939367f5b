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
# The pattern of Qwen2, and with other digits of Llama 3. It has the same lookahead.
_LATER_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LATER_SPLITS = {
    _LATER_PATTERN.replace("DIGITS", digits): [
        rf"[\t\v\f\x85\pZ][^{SPACE}](?:[^{SPACE}]|[{SPACE}]*[\r\n])*",
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\pL\pN]?\pL+|{digits}| ?[^{SPACE}\pL\pN]+[\r\n]*"
        rf"|[{SPACE}]*[\r\n]+|[{SPACE}]+",
    ]
    for digits in (r"\p{N}", r"\p{N}{1,3}")
}
_START = "\ufdd1"  # a noncharacter that marks where a text begins, once added tokens have cut it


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
    model.expect(dropout=0, continuing_subword_prefix="", end_of_word_suffix="")
    # No merge may give a special token, or a chat's content could spell one.
    special = {
        each["content"] for each in description.get("added_tokens", []) if each.get("special")
    }
    scores = {piece: 0.0 for piece in model["vocab"] if len(piece) == 1}
    for rank, merge in enumerate(model["merges"], 1):
        scores.setdefault("".join(merge.split(" ") if isinstance(merge, str) else merge), -rank)
    pieces = [
        (piece, score, _Piece.NORMAL) for piece, score in scores.items() if piece not in special
    ]
    has_fallback = model.get("byte_fallback", False)
    pieces += [(f"<0x{byte:02X}>", 0.0, _Piece.BYTE) for byte in range(256 * has_fallback)]
    proto = _proto("BPE", [("<no piece>", 0.0, _Piece.UNKNOWN), *pieces])
    proto.trainer_spec.byte_fallback = has_fallback
    proto.normalizer_spec.add_dummy_prefix = proto.normalizer_spec.remove_extra_whitespaces = False
    proto.normalizer_spec.precompiled_charsmap = _idle_rules()
    return {
        "ids": model["vocab"],
        "sentencepiece_model": base64.b64encode(proto.SerializeToString()).decode(),
        **(_of_characters if has_fallback else _of_bytes)(description, model),
    }


def _of_bytes(description: Settings, model: Settings) -> Fields:
    """The steps of byte-level BPE."""
    steps = [["unicode", each["type"]] for each in steps_of(description, "normalizer", ["NFC"])]
    cutters = steps_of(description, "pre_tokenizer", ["Digits", "Split", "ByteLevel"])
    if not cutters or cutters[-1]["type"] != "ByteLevel":
        raise description.refusal("pre_tokenizer", "it must end with ByteLevel")
    *others, last = cutters
    splits = []
    for step in others:
        last.expect(add_prefix_space=False)
        if step["type"] == "Digits":
            splits.append(r"\pN" if step.get("individual_digits") else r"\pN+")
            continue
        step.expect(type="Split", behavior="Isolated", invert=False)
        if step["pattern"].get("Regex") not in _LATER_SPLITS:
            raise step.refusal("pattern", "it must be that of Llama 3 or of Qwen2")
        splits += _LATER_SPLITS[step["pattern"]["Regex"]]
    if last.get("add_prefix_space"):
        steps.append(["replace", "^[^ ]", r" \0"])
    return {
        "subwords": "byte_pairs",
        "normalizing_steps": steps,
        "word_patterns": splits + _GPT2_SPLITS * last.get("use_regex", True),
        "ignore_merges": model.get("ignore_merges", False),
    }


def _of_characters(description: Settings, model: Settings) -> Fields:
    """The steps of BPE over characters, with bytes for those that it lacks."""
    model.expect(ignore_merges=False)
    if any(f"<0x{byte:02X}>" not in model["vocab"] for byte in range(256)):
        raise model.refusal("byte_fallback", "the vocabulary must then have all 256 bytes")
    fields: Fields = {"normalizing_steps": [], "first_steps": [], "word_steps": []}
    adds_space = False
    for step in steps_of(description, "normalizer", ["Prepend", "Replace"]):
        step.expect(prepend=SPACE_MARK, pattern={"String": " "}, content=SPACE_MARK)
        adds_space |= (prepends := step["type"] == "Prepend")
        change = ["(?s)^.", rf"{SPACE_MARK}\0"] if prepends else [" ", SPACE_MARK]
        fields["normalizing_steps"].append(["replace", *change])
    for step in steps_of(description, "pre_tokenizer", ["Metaspace", "Split"]):
        if step["type"] == "Split":  # at spaces, of which the normalizer has left none
            step.expect(pattern=description.get("normalizer", {}).get("pattern"))
            continue
        step.expect(replacement=SPACE_MARK, split=False)
        scheme = step.one_of("prepend_scheme", ("always", "first", "never"), "always")
        start = _START * (scheme == "first")
        if scheme != "never":
            fields["first_steps"] += [["replace", "^", start]] if start else []
            fields["word_steps"].append(["replace", f"^{start}([^ {SPACE_MARK}{_START}])", r" \1"])
            fields["word_steps"] += [["replace", f"^{start}", ""]] if start else []
    return {
        **fields,
        "subwords": "sentencepiece",
        "adds_space": adds_space or bool(fields["word_steps"]),
    }


def _idle_rules() -> bytes:
    """One rule, for two noncharacters. Without any, the op logs a line of its own."""
    sentencepiece.set_min_log_level(2)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rules.tsv").write_text("FDEE FDEF\tFDEF\n")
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
