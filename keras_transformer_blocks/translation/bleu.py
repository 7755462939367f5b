"""sacreBLEU's scores, with the tokenizer that the references' script needs."""

from collections.abc import Callable, Sequence
from typing import Any

import regex
import sacrebleu
from keras import ops

from keras_transformer_blocks.errors import MissingPackageError, spelled, warn
from keras_transformer_blocks.layers import checks
from keras_transformer_blocks.text.strings import as_valid_text
from keras_transformer_blocks.text.tokenizer import Tokenizer

# A tokenizer, its script, and the share of the letters that shows it. Japanese has Han too.
_BY_SCRIPT = (
    ("ko-mecab", r"\p{Hangul}", 0.2),
    ("ja-mecab", r"[\p{Hiragana}\p{Katakana}]", 0.1),
    ("zh", r"\p{Han}", 0.2),
    ("char", r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]", 0.2),  # written without spaces
)
_INSTALL = 'In the clone, run `pip install ".[ja-ko]"`'
_ROWS_AT_ONCE = 100


def bleu_metric(references: Sequence[str], tokenizer: str | None = None) -> sacrebleu.BLEU:
    name = tokenizer or _usual_tokenizer(references)
    checks.check_choice("bleu_tokenizer", name, sacrebleu.BLEU.TOKENIZERS)
    try:
        return sacrebleu.BLEU(tokenize=name, force=True)
    except RuntimeError:
        if not name.endswith("mecab"):
            raise
    if tokenizer is not None:
        raise MissingPackageError(f"{spelled('bleu_tokenizer', name)} needs MeCab. {_INSTALL}.")
    warn(f"BLEU counts characters here, since sacreBLEU's usual `{name}` needs MeCab. {_INSTALL}.")
    return sacrebleu.BLEU(tokenize="char")


def _usual_tokenizer(references: Sequence[str]) -> str:
    letters = "".join(filter(str.isalpha, "".join(references)))
    for name, script, share in _BY_SCRIPT:
        if len(regex.findall(script, letters)) > share * len(letters):
            return name
    return "13a"


def scores(
    translations: Sequence[str], references: Sequence[str], bleu: sacrebleu.BLEU
) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for name, metric in (("bleu", bleu), ("chrf", sacrebleu.CHRF())):
        results[name] = metric.corpus_score(translations, [references]).score
        results[f"{name}_signature"] = str(metric.get_signature())
    return results


def greedy_bleu(
    model: Any, sources: list[list[int]], references: Sequence[str], tokenizer: Tokenizer
) -> Callable[[], float]:
    """For each validation. It works on ids, because training may have no TensorFlow."""
    pairs = sorted(zip(sources, references, strict=True), key=lambda pair: len(pair[0]))
    ordered = [as_valid_text(reference) for _, reference in pairs]
    metric = bleu_metric(ordered)

    def score() -> float:
        outputs = []
        for start in range(0, len(pairs), _ROWS_AT_ONCE):
            found = model.generate([ids for ids, _ in pairs[start : start + _ROWS_AT_ONCE]])
            outputs += tokenizer.decode(ops.convert_to_numpy(found["ids"]))
        return metric.corpus_score(outputs, [ordered]).score

    return score
