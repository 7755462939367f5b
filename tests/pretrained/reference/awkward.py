"""Lines on which tokenizers tend to differ."""

AWKWARD = [
    "",
    " ",
    "Café naïve Ångström, señor Dvořák! Straße İstanbul ΟΔΥΣΣΕΥΣ",
    "cafe\u0301 with a combining accent",
    "I 🙂 it 👍🏽, 👨‍👩‍👧 too ❤️",
    "東京は日本の首都です。한국어 文本，中文 and English",
    "Привет, мир! مرحبا بالعالم नमस्ते दुनिया ภาษาไทย",
    "runs   of    spaces",
    "  leading, and trailing   ",
    "tabs\tand\t\tline\nbreaks\n\n  indented\r\nend\n",
    "no\u00a0break\u2009thin\u3000wide\u200bzero\u00adsoft\ufeffmark",
    "don't DON'T we've I'll they're it's 'quoted' ''twice''",
    "3.50 euros, 1,000,000 or 12345678; ½ m² ﬁ Ｆｕｌｌ ①",
    "  12  34\n56",
    "a@b.example/path?q=1&r=[2]{3}<4>^_`~|\\ $5 #6 ##7 „so“ — «et» …",
    "control\x00\x01\x04\x7f characters \ufffd",
    "x" * 120 + " short",
    "a </s> b<|endoftext|>c [SEP] d<extra_id_0> e <|im_end|> f [MASK]",
]
