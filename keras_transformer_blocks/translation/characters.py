"""Parts of patterns: Unicode's classes that RE2 lacks, and the signs that stand for markup."""

import regex

from keras_transformer_blocks.text.strings import SPACE

_ASSIGNED = "".join(map(chr, (*range(0xD800), *range(0xE000, 0x20000), *range(0xE0000, 0xE1000))))


def _members(pattern: str) -> str:
    """What stands inside RE2's brackets, for a class in the words of the package `regex`."""
    runs = regex.findall(f"(?V1){pattern}+", _ASSIGNED)
    return "".join(f"\\x{{{ord(run[0]):X}}}-\\x{{{ord(run[-1]):X}}}" for run in runs)


# Unlike `.`, `!` and `?`, they have no other use, and may have no space after them.
SURE_STOPS = _members(r"[\p{Sentence_Terminal}--[.!?\u2024]]")
INVISIBLE = _members(r"\p{Default_Ignorable_Code_Point}")
_PICTURE = _members(r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}]")
EMOJI = (
    r"(?:[0-9#*]\x{FE0F}?\x{20E3}"
    rf"|[{_PICTURE}][{_PICTURE}\x{{200D}}\x{{FE0E}}\x{{FE0F}}\x{{E0020}}-\x{{E007F}}]*)"
)
ENTITY = r"&#?\w{1,32};"

# Each stands for one mark: a tag that opens or closes; one that ends a sentence, as `</p>` does;
# something without words, such as `<img>` or an emoji; and a placeholder. Unicode leaves these
# five to programs.
OPENS, CLOSES, BREAKS, POINT, PLACEHOLDER = SIGNS = "\ufde0\ufde1\ufde2\ufde3\ufde4"
STAND_IN = r"X\d+X"  # what a model reads for a placeholder, and mostly copies
BLOCK_NAMES = (
    "address|article|aside|blockquote|body|br|caption|dd|details|div|dl|dt|figcaption|figure|"
    "footer|form|h[1-6]|head|header|hr|html|li|main|nav|ol|option|p|pre|script|section|style|"
    "summary|table|tbody|td|tfoot|th|thead|title|tr|ul"
)
# Between these are words. In a script without spaces, each character is one. U+FFFD is a letter.
BETWEEN_WORDS = (
    rf"{STAND_IN}|[{SPACE}]+|[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}\p{{Thai}}\p{{Lao}}\p{{Khmer}}"
    r"\p{Myanmar}]\pM*|[^\pL\pM\pN\x{FFFD}]"
)
