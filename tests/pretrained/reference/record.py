"""What transformers gives for a checkpoint: `python record.py NAME OUT < texts.json`.

It runs in `.venv-reference`. The input has `lines` to tokenize and `samples` to run the model on.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

NEW_TOKENS = 20
# Whatever the checkpoint's own defaults are.
GREEDY = {
    "max_new_tokens": NEW_TOKENS,
    "do_sample": False,
    "num_beams": 1,
    "min_length": 0,
    "no_repeat_ngram_size": 0,
    "repetition_penalty": 1.0,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
}


@torch.no_grad()
def record(name, lines, samples, out):
    config = transformers.AutoConfig.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    kind = getattr(transformers, config.architectures[0])
    if config.is_encoder_decoder:
        kind = transformers.AutoModelForSeq2SeqLM
    model = kind.from_pretrained(name, dtype=torch.float32).eval()
    facts = {"lines": lines, "samples": samples, "ids": tokenizer(lines).input_ids}
    facts["sample_ids"] = tokenizer(samples).input_ids
    if config.is_encoder_decoder:
        facts["target_ids"] = tokenizer(text_target=lines).input_ids
    outputs = []
    for ids in facts["sample_ids"]:
        inputs = {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids))}
        if model.can_generate():
            start = 1 if config.is_encoder_decoder else len(ids)
            length = {} if config.is_encoder_decoder else {"max_new_tokens": NEW_TOKENS}
            greedy, usual = model.generate(**inputs, **GREEDY), model.generate(**inputs, **length)
            facts.setdefault("greedy", []).append(greedy[0, start:].tolist())
            text = tokenizer.decode(
                usual[0, start:], skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            facts.setdefault("by_default", []).append(text)
            if config.is_encoder_decoder:
                inputs["decoder_input_ids"] = greedy[:, :-1]
        outputs.append(model(**inputs)[0][0].numpy())
    if config.architectures[0].endswith("ertModel"):
        from sentence_transformers import SentenceTransformer

        outputs = list(SentenceTransformer(str(name), device="cpu").encode(samples))
    Path(out, "expected.json").write_text(json.dumps(facts) + "\n")
    np.savez_compressed(Path(out, "expected.npz"), *outputs)


if __name__ == "__main__":
    texts = json.load(sys.stdin)
    record(sys.argv[1], texts["lines"], texts["samples"], sys.argv[2])
