"""Tokenizers and chat templates in the forms that today's decoders have, for any corpus."""

import json

import tokenizers
import transformers as hf
from tokenizers import decoders, normalizers, processors
from tokenizers import pre_tokenizers as cutters
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
JOINS_SYSTEM = (  # to the first user's turn
    "{% set has = messages[0].role == 'system' %}{{ bos_token }}"
    "{% for m in messages[1 if has else 0:] %}"
    "{% if (m.role == 'user') != loop.index is odd %}{{ raise_exception('Take turns.') }}"
    "{% endif %}"
)
TEMPLATES = {
    "llama2": JOINS_SYSTEM + "{% set text = '<<SYS>>\n' + messages[0].content + '\n<</SYS>>\n\n'"
    " + m.content if has and loop.first else m.content %}{% if m.role == 'user' %}"
    "{{ '' if loop.first else bos_token }}[INST] {{ text.strip() }} [/INST]"
    "{% else %} {{ text.strip() }} {{ eos_token }}{% endif %}{% endfor %}",
    "mistral": JOINS_SYSTEM + "{% if m.role == 'user' %} [INST] "  # but to the last one
    "{{ messages[0].content + '\n\n' if has and loop.last }}{{ m.content }} [/INST]"
    "{% else %} {{ m.content + eos_token }}{% endif %}{% endfor %}",
    "gemma3": JOINS_SYSTEM + "<start_of_turn>{{ 'user' if m.role == 'user' else 'model' }}\n"
    "{{ messages[0].content + '\n\n' if has and loop.first }}{{ m.content | trim }}<end_of_turn>\n"
    "{% endfor %}<start_of_turn>model\n\n",
    "llama3": "{{ bos_token }}{% for m in messages + [{'role': 'assistant'}] %}"
    "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
    "{{ m.content | trim + '<|eot_id|>' if not loop.last }}{% endfor %}",
    "qwen": "{% if messages[0].role != 'system' %}<|im_start|>system\nHelp.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n\n",
}


def over_characters(corpus, size, special, normalizer, cutter):
    """BPE with bytes as the fallback. It learns within words, and runs over whole texts."""
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.normalizer = normalizers.Replace(" ", "▁")
    learner.pre_tokenizer = cutters.Split(tokenizers.Regex(r"▁*[^▁\n]+"), "isolated")
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=size, limit_alphabet=size // 3)
    learner.train_from_iterator(corpus, trainer)
    model = json.loads(learner.to_str())["model"]
    ids = {piece: index for index, piece in enumerate([*special, *BYTES, *model["vocab"]])}
    merges = list(map(tuple, model["merges"]))
    own = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, byte_fallback=True))
    own.add_special_tokens(special)
    own.normalizer, own.pre_tokenizer = normalizer, cutter
    own.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    return own


def finished(own, template, bos, eos):
    ids = [(bos, own.token_to_id(bos))]
    own.post_processor = processors.TemplateProcessing(f"{bos} $A", special_tokens=ids)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=own, bos_token=bos, eos_token=eos, chat_template=TEMPLATES[template]
    )


def llama2(corpus, size):
    normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    own = over_characters(corpus, size, ["<unk>", "<s>", "</s>"], normalizer, None)
    return finished(own, "llama2", "<s>", "</s>")


def mistral(corpus, size):
    cutter = cutters.Metaspace(prepend_scheme="first", split=False)
    own = over_characters(corpus, size, ["<unk>", "<s>", "</s>"], None, cutter)
    return finished(own, "mistral", "<s>", "</s>")


def gemma3(corpus, size):
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"]
    steps = normalizers.Replace(" ", "▁"), cutters.Split(" ", "merged_with_previous")
    own = over_characters(corpus, size, special, *steps)
    own.add_tokens([tokenizers.AddedToken(text, normalized=False) for text in ("\n\n", "<b>")])
    return finished(own, "gemma3", "<bos>", "<eos>")


def llama3(corpus, size):
    """Its last merges are left out, so that some words are pieces only by `ignore_merges`."""
    pattern = tokenizers.Regex(PRETOKENIZE_REGEX.replace(r"|\p{N}|", r"|\p{N}{1,3}|"))
    own = tokenizers.Tokenizer(tokenizers.models.BPE())
    steps = [cutters.Split(pattern, "isolated"), cutters.ByteLevel(False, use_regex=False)]
    own.pre_tokenizer, own.decoder = cutters.Sequence(steps), decoders.ByteLevel()
    alphabet = cutters.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=256 + size // 2, initial_alphabet=alphabet)
    own.train_from_iterator(corpus, trainer)
    model = json.loads(own.to_str())["model"]
    merges = list(map(tuple, model["merges"][: -size // 10]))
    own.model = tokenizers.models.BPE(model["vocab"], merges, ignore_merges=True)
    names = ("begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eot_id")
    own.add_special_tokens([f"<|{name}|>" for name in names])
    return finished(own, "llama3", "<|begin_of_text|>", "<|eot_id|>")


def qwen(corpus, size):
    special = ["<|im_start|>", "<|im_end|>"]
    own = hf.Qwen2Tokenizer().train_new_from_iterator(corpus, 256 + size // 2, None, special)
    own.eos_token, own.chat_template = "<|im_end|>", TEMPLATES["qwen"]
    return own
