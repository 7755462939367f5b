"""A checkpoint's tokenizer in the form of tokenizer.json, also where it has only older files."""

import base64
import re
from typing import Any

from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.pretrained.checkpoint import Checkpoint
from keras_transformer_blocks.pretrained.settings import Settings
from keras_transformer_blocks.pretrained.subword_models import parse_sentencepiece

_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_BERT = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_BART = {"cls": "<s>", "sep": "</s>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"}
_T5 = {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"}
_GPT2 = dict.fromkeys(("bos", "eos", "unk"), "<|endoftext|>")
# By tokenizer class, less its ending. The last two take all their tokens from the files.
_USUAL_TOKENS: dict[str, dict[str, str]] = {
    **dict.fromkeys(("Bert", "DistilBert", "Electra", "ModernBert"), _BERT),
    **dict.fromkeys(("Bart", "Roberta", "XLMRoberta"), _BART),
    **dict.fromkeys(("T5", "Marian"), _T5),
    **dict.fromkeys(("GPT2", "GPTNeoX"), _GPT2),
    "MPNet": {**_BART, "unk": "[UNK]"},
    "Llama": {"bos": "<s>", "eos": "</s>", "unk": "<unk>"},
    "Qwen2": dict.fromkeys(("eos", "unk", "pad"), "<|endoftext|>"),
    "Gemma": {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>"},
    "PreTrained": {},
    "TokenizersBackend": {},
}


def _usual_tokens(checkpoint: Checkpoint, config: Settings) -> dict[str, str]:
    """Those of the tokenizer's class, which is by default the family's."""
    source = config if "tokenizer_class" in config.values else checkpoint.config
    kind = str(source.get("tokenizer_class", re.sub("[-_]", "", checkpoint.config["model_type"])))
    for name, tokens in _USUAL_TOKENS.items():
        if re.fullmatch(f"(?i){name}(Tokenizer(Fast)?)?", kind):
            return tokens
    known = ", ".join(_USUAL_TOKENS)
    raise source.refusal(
        "tokenizer_class", f"its special tokens are not known, as are those of {known}"
    )


def special_tokens(checkpoint: Checkpoint) -> dict[str, str]:
    """By role: "pad", "mask" and so on."""
    named = _tokenizer_config(checkpoint)
    tokens = dict(_usual_tokens(checkpoint, named))
    for role in _ROLES:
        if token := named.get(f"{role}_token"):
            tokens[role] = _content(token)
    return tokens


def _tokenizer_config(checkpoint: Checkpoint) -> Settings:
    config = checkpoint.settings("tokenizer_config.json")
    return config.part({**checkpoint.settings("special_tokens_map.json").values, **config.values})


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def read_description(checkpoint: Checkpoint) -> Settings:
    config = _tokenizer_config(checkpoint)
    _usual_tokens(checkpoint, config)
    if "auto_map" in config.values:
        raise config.refusal("auto_map", "code from a checkpoint is never run")
    config.expect(
        do_basic_tokenize=True,
        never_split=[],
        word_tokenizer_type="basic",
        subword_tokenizer_type="wordpiece",
    )
    if checkpoint.has("tokenizer.json"):
        return _as_transformers_reads(checkpoint.settings("tokenizer.json"), config)
    readers = {"vocab.txt": _wordpiece, "merges.txt": _byte_pairs, "spiece.model": _unigram}
    for file, read in readers.items():
        if checkpoint.has(file):
            place = f"{file} of {checkpoint.name}"
            try:
                values, ids = read(checkpoint, config, special_tokens(checkpoint))
            except KeyError as error:
                raise UsageError(f"{place} lacks the special token {error}.") from None
            values["added_tokens"] = added_tokens(checkpoint, ids)
            return Settings(values, place)
    raise FileNotFoundError(
        f"{checkpoint.name} has no tokenizer.json, nor any of {', '.join(readers)}. Save the "
        "tokenizer beside the model, with its `save_pretrained`."
    )


def _as_transformers_reads(description: Settings, config: Settings) -> Settings:
    """There, tokenizer_config.json and the class that it names overrule some of tokenizer.json."""
    if description.get("normalizer", {}).get("type") == "BertNormalizer":
        description["normalizer"].update(_bert_normalizer(config))
    cutter = description.get("pre_tokenizer", {})
    if cutter.get("type") == "ByteLevel":
        cutter["add_prefix_space"] = config.get("add_prefix_space", cutter.get("add_prefix_space"))
    if config.get("tokenizer_class") == "GPT2Tokenizer" and "pretokenizers" in cutter:
        cutter["pretokenizers"] = [s for s in cutter["pretokenizers"] if s.get("type") != "Digits"]
    is_llamas = str(config.get("tokenizer_class")).startswith("LlamaTokenizer")
    if is_llamas and description["model"].get("byte_fallback"):
        scheme = "always" if config.get("legacy") else "first"
        scheme = scheme if config.get("add_prefix_space", True) else "never"
        description.values["normalizer"] = {}
        description.values["pre_tokenizer"] = {"type": "Metaspace", "prepend_scheme": scheme}
    return description


def added_tokens(checkpoint: Checkpoint, ids: dict[str, int]) -> list[dict[str, Any]]:
    """The entries that tokenizer.json would have, from the files beside a vocabulary."""
    config, named = _tokenizer_config(checkpoint), special_tokens(checkpoint)
    further = checkpoint.settings("added_tokens.json").values
    entries = {
        index: {"content": content, "normalized": True} for content, index in further.items()
    }
    ids = {**ids, **further}
    special = [*named.values(), *map(_content, config.get("additional_special_tokens", []))]
    special += [piece for piece in ids if piece.startswith("<extra_id_")]
    for content in filter(ids.__contains__, special):
        takes_space = content == named.get("mask") == _BART["mask"]
        entries[ids[content]] = {"content": content, "special": True, "lstrip": takes_space}
    entries |= {int(index): each for index, each in config.get("added_tokens_decoder", {}).items()}
    return [{**entry, "id": index} for index, entry in entries.items()]


def _bert_normalizer(config: Settings) -> dict[str, Any]:
    names = {
        "do_lower_case": "lowercase",
        "strip_accents": "strip_accents",
        "tokenize_chinese_chars": "handle_chinese_chars",
    }
    return {theirs: config[name] for name, theirs in names.items() if name in config.values}


def _lines(checkpoint: Checkpoint, file: str) -> list[str]:
    text = checkpoint.read(file).decode("utf-8-sig")
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]


def _template(before: list[str], after: list[str], ids: dict[str, int]) -> dict[str, Any]:
    def entries(tokens: list[str]) -> list[dict[str, Any]]:
        return [{"SpecialToken": {"id": token}} for token in tokens]

    is_bert = before != [_BART["cls"]]
    text, second = ({"Sequence": {"type_id": each}} for each in (0, int(is_bert)))
    between = after * (2 - is_bert)
    return {
        "type": "TemplateProcessing",
        "single": [*entries(before), text, *entries(after)],
        "pair": [*entries(before), text, *entries(between), second, *entries(after)],
        "special_tokens": {token: {"ids": [ids[token]]} for token in (*before, *after)},
    }


Description = tuple[dict[str, Any], dict[str, int]]  # and the id of each piece


def _wordpiece(checkpoint: Checkpoint, config: Settings, tokens: dict[str, str]) -> Description:
    ids = {piece: index for index, piece in enumerate(_lines(checkpoint, "vocab.txt"))}
    return {
        "normalizer": {"type": "BertNormalizer", **_bert_normalizer(config)},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "vocab": ids, "unk_token": tokens["unk"]},
        "post_processor": _template([tokens["cls"]], [tokens["sep"]], ids),
    }, ids


def _byte_pairs(checkpoint: Checkpoint, config: Settings, tokens: dict[str, str]) -> Description:
    ids = checkpoint.json("vocab.json")
    merges = [line for line in _lines(checkpoint, "merges.txt") if not line.startswith("#version")]
    before, after = [tokens["bos"]] if config.get("add_bos_token") else [], []
    if "cls" in tokens:
        before, after = [tokens["cls"]], [tokens["sep"]]
    return {
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": config.get("add_prefix_space")},
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
        "post_processor": _template(before, after, ids),
    }, ids


def _unigram(checkpoint: Checkpoint, config: Settings, tokens: dict[str, str]) -> Description:
    model = parse_sentencepiece(checkpoint, "spiece.model")
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM:
        raise UsageError(f"spiece.model of {checkpoint.name} is not a unigram model, as T5's is.")
    vocabulary = [[each.piece, each.score] for each in model.pieces]
    vocabulary += [[f"<extra_id_{n}>", 0.0] for n in reversed(range(config.get("extra_ids", 100)))]
    ids = {piece: index for index, (piece, _) in enumerate(vocabulary)}
    rules = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    return {
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": rules},
        "pre_tokenizer": {"type": "Metaspace"},
        "model": {"type": "Unigram", "vocab": vocabulary, "unk_id": ids[tokens["unk"]]},
        "post_processor": _template([], [tokens["eos"]], ids),
    }, ids
