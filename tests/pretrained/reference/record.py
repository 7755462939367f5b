"""What transformers gives for a checkpoint: `python record.py NAME OUT < texts.json`.

It runs in `.venv-reference`. The input has `lines` to tokenize and `samples` to run the model on.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from conversations import conversations_of

NEW_TOKENS, ENTITY_LINES, PAIR_LENGTHS = 20, 100, (11, 12, 48)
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
BEAMS = {"num_beams": 4, "num_return_sequences": 4, "max_new_tokens": 8}
BEAMS |= {"output_scores": True, "return_dict_in_generate": True}


def pair_facts(model, tokenizer, lines):
    """For each of some lengths to cut at: the ids of some pairs, and the model's outputs."""
    texts = [line.strip() for line in lines[:40] if line.strip() and "<" not in line][:12]
    pairs, found = list(zip(texts, texts[3:] + texts[:3], strict=True)), {}
    for length in PAIR_LENGTHS:
        sides = map(list, zip(*pairs, strict=True))
        rows = tokenizer(*sides, truncation=True, max_length=length)
        logits = model(**tokenizer.pad(rows, return_tensors="pt")).logits
        found[length] = {"ids": rows.input_ids, "logits": logits.tolist()}
    return {"pairs": pairs, "of_pairs": found}


def entities(model, tokenizer, lines):
    tag = transformers.pipeline("ner", model, tokenizer=tokenizer, aggregation_strategy="first")
    return [
        [[e["start"], e["end"], e["entity_group"], float(e["score"])] for e in tag(line)]
        for line in lines
    ]


def filled(model, tokenizer, samples):
    """Each sample with a mask for its second word, and the best probabilities there."""
    fill, found = transformers.pipeline("fill-mask", model, tokenizer=tokenizer), {}
    for first, _, rest in (sample.split(" ", 2) for sample in samples):
        best = fill(f"{first} {tokenizer.mask_token} {rest}")[0]
        found[f"{first} [MASK] {rest}"] = [best["token_str"].strip(), best["score"]]
    return found


def chats(model, tokenizer, conversations):
    """For each: its messages, its ids, and the greedy reply."""
    for messages in conversations:
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
        found = model.generate(
            torch.tensor([ids]), attention_mask=torch.ones(1, len(ids)), **GREEDY
        )
        reply = tokenizer.decode(found[0, len(ids) :], True, clean_up_tokenization_spaces=False)
        yield {"messages": messages, "ids": ids, "reply": reply}


@torch.no_grad()
def record(name, lines, samples, out):
    config = transformers.AutoConfig.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    kind = getattr(transformers, config.architectures[0])
    if config.is_encoder_decoder:
        kind = transformers.AutoModelForSeq2SeqLM
    if config.model_type == "mpnet" and "sentence-transformers" in str(name):
        kind = transformers.MPNetModel  # whatever its config.json says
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
            if model.generation_config.renormalize_logits:
                beams = model.generate(**inputs, **GREEDY | BEAMS)
                found = [beams.sequences[:, 1:].tolist(), beams.sequences_scores.tolist()]
                facts.setdefault("beams", []).append(found)
            if config.is_encoder_decoder:
                inputs["decoder_input_ids"] = greedy[:, :-1]
        outputs.append(model(**inputs)[0][0].numpy())
    if tokenizer.chat_template:
        count = 50 if len(tokenizer) > 1000 else 6
        conversations = conversations_of(lines[: count**2 // 6], count)
        facts["chats"] = list(chats(model, tokenizer, conversations))
    if kind.__name__.endswith("ForSequenceClassification"):
        facts |= pair_facts(model, tokenizer, lines)
    if kind.__name__.endswith("ForTokenClassification") and len(tokenizer) > 1000:
        facts["entities"] = entities(model, tokenizer, lines[:ENTITY_LINES])
    if kind.__name__.endswith("ForMaskedLM") and len(tokenizer) > 1000:
        facts["filled"] = filled(model, tokenizer, samples)
    if not config.is_encoder_decoder and re.search("(?i)(bert|roberta|mpnet)Model", kind.__name__):
        from sentence_transformers import SentenceTransformer

        outputs = list(SentenceTransformer(str(name), device="cpu").encode(samples))
    Path(out, "expected.json").write_text(json.dumps(facts) + "\n")
    np.savez_compressed(Path(out, "expected.npz"), *outputs)


if __name__ == "__main__":
    texts = json.load(sys.stdin)
    record(sys.argv[1], texts["lines"], texts["samples"], sys.argv[2])
