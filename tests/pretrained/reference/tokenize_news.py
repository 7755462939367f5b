"""Learns a tokenizer of one of today's kinds, and prints the `tokenizers` library's ids.

python tokenize_news.py KIND FOLDER < texts.json, which has a `corpus` and `lines`.
"""

import json
import sys

import decoder_tokenizers

texts = json.load(sys.stdin)
tokenizer = getattr(decoder_tokenizers, sys.argv[1])(texts["corpus"], 8000)
tokenizer.save_pretrained(sys.argv[2])
print(json.dumps([row.ids for row in tokenizer.backend_tokenizer.encode_batch(texts["lines"])]))
