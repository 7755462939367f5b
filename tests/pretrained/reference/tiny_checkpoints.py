"""Has transformers write `../checkpoints`: tiny random models, with what it gives for each.

.venv-reference/bin/python tests/pretrained/reference/tiny_checkpoints.py [NAME ...]
"""

import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import decoder_tokenizers
import sentencepiece
import tokenizers
import torch
import transformers as hf
from awkward import AWKWARD
from record import record
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

CHECKPOINTS = Path(__file__).parent.parent / "checkpoints"
ENGLISH = ["The dog sees two cats.", "A king can call the men, and they don't come.", "I saw 12."]
GERMAN = ["Der Hund sieht zwei Katzen.", "Ein König kann die Männer rufen.", "Ich sah 12."]
CORPUS = [*ENGLISH, *GERMAN, "Café naïve, 東京 runs   of spaces\n\n"] * 3
LABELS = {0: "low", 1: "mid", 2: "high"}


def sentencepiece_model(texts, path):
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "rules.tsv")  # a few, as the usual ones take 240 kB
        spaces = "".join(f"{code}\t20\n" for code in ("9", "A", "D", "A0", "2009", "3000"))
        rules.write_text(f"{spaces}FB01\t66 69\n65 301\tE9\n")
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            vocab_size=70,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_tsv=str(rules),
            **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2},
        )
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    proto = ModelProto.FromString(model.getvalue())
    proto.normalizer_spec.ClearField("normalization_rule_tsv")
    path.write_bytes(proto.SerializeToString())
    return [piece.piece for piece in proto.pieces]


def unigram(folder):
    sentencepiece_model(CORPUS, folder / "spiece.model")
    return hf.T5Tokenizer.from_pretrained(folder, extra_ids=2)


def marian(folder):
    source = sentencepiece_model(ENGLISH * 3, folder / "source.spm")
    target = sentencepiece_model(GERMAN * 3, folder / "target.spm")
    pieces = ["</s>", "<unk>", ">>de<<", *sorted({*source[3:], *target[3:]}), "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({p: i for i, p in enumerate(pieces)}))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    return hf.MarianTokenizer(*files)


def xlm_unigram(folder):
    with tempfile.TemporaryDirectory() as scratch:
        pieces = sentencepiece_model(CORPUS, Path(scratch, "spiece.model"))[3:]
    special = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    scored = [(piece, -1 - rank / 7) for rank, piece in enumerate(pieces)]
    return hf.XLMRobertaTokenizer(vocab=[*special, *scored, ("<mask>", 0.0)])


def mpnet_wordpiece(folder):
    pieces = sorted(p for p in wordpiece(True)(folder).get_vocab() if not p.startswith("["))
    pieces = ["<s>", "<pad>", "</s>", "[UNK]", *pieces, "<mask>"]
    return hf.MPNetTokenizer(vocab={piece: index for index, piece in enumerate(pieces)})


def wordpiece(lower):
    untrained = hf.BertTokenizer(do_lower_case=lower)
    return lambda folder: untrained.train_new_from_iterator(CORPUS, 130)


def byte_pairs(kind):
    return lambda folder: kind().train_new_from_iterator(CORPUS, 310)


def digits_apart(folder):
    """As SmolLM2's: it splits numbers, lacks some bytes, and puts nothing before a text."""
    steps = tokenizers.pre_tokenizers
    own = tokenizers.Tokenizer(tokenizers.models.BPE())
    own.pre_tokenizer = steps.Sequence([steps.Digits(True), steps.ByteLevel(False)])
    own.decoder = tokenizers.decoders.ByteLevel()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<spare>"]
    own.train_from_iterator(
        CORPUS, tokenizers.trainers.BpeTrainer(vocab_size=110, special_tokens=special)
    )
    return hf.PreTrainedTokenizerFast(tokenizer_object=own, eos_token="<|im_end|>")


T5 = {"d_model": 8, "d_kv": 6, "d_ff": 12, "num_layers": 2, "num_heads": 2}
T5 |= {"decoder_start_token_id": 0, "relative_attention_num_buckets": 8}
BART = {"d_model": 8, "encoder_layers": 1, "decoder_layers": 2, "max_position_embeddings": 64}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_attention_heads": 2, f"{side}_ffn_dim": 12}
BERT = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
BERT |= {"intermediate_size": 12, "max_position_embeddings": 64}
DISTILBERT = {"dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 12}
DISTILBERT |= {"max_position_embeddings": 64}
GPT2 = {"n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 64}
LLAMA = {**BERT, "hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2}
LLAMA |= {"rope_theta": 500.0, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
MODERN = {**BERT, "num_hidden_layers": 4, "local_attention": 4, "classifier_pooling": "mean"}
MODERN |= {"bos_token_id": 0, "cls_token_id": 0, "pad_token_id": 1}
MODERN |= {"eos_token_id": 2, "sep_token_id": 2}
ROBERTA = {**BERT, "type_vocab_size": 1, "max_position_embeddings": 66}
DECODER = {**BERT, "num_key_value_heads": 1, "head_dim": 8, "max_position_embeddings": 512}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
GEMMA = {**DECODER, "num_hidden_layers": 3, "sliding_window_pattern": 2, "sliding_window": 4}
GEMMA |= {"query_pre_attn_scalar": 5, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
NEOX = {**BERT, "hidden_size": 16, "rotary_pct": 0.5}
OTHER_ENDS = {"llama3": "<|end_of_text|>", "gemma3": "<end_of_turn>", "qwen2": "<|endoftext|>"}
OPUS_MT = {"max_length": 12, "num_beams": 4, "renormalize_logits": True}
SUMMARY = {"num_beams": 3, "min_length": 6, "max_length": 12, "no_repeat_ngram_size": 2}
SUMMARY |= {"length_penalty": 2.0, "early_stopping": True, "forced_bos_token_id": 0}

# The model's class, its settings, its tokenizer, and its generation defaults
MODELS = {
    "t5": (hf.T5ForConditionalGeneration, T5, unigram, {"max_length": 9}),
    "flan-t5": (
        hf.T5ForConditionalGeneration,
        {**T5, "num_layers": 1, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
        unigram,
        {"max_length": 9, "num_beams": 2},
    ),
    "bart": (hf.BartForConditionalGeneration, BART, byte_pairs(hf.BartTokenizer), SUMMARY),
    "marian": (
        hf.MarianMTModel,
        {**BART, "activation_function": "swish", "scale_embedding": True},
        marian,
        {"max_length": 9, "num_beams": 2},
    ),
    "marian-renormalized": (hf.MarianMTModel, BART, marian, OPUS_MT),
    "bert-rerank": (
        hf.BertForSequenceClassification,
        {**BERT, "num_labels": 1},
        wordpiece(True),
        None,
    ),
    "roberta-classify": (
        hf.RobertaForSequenceClassification,
        {**ROBERTA, "problem_type": "multi_label_classification"},
        byte_pairs(hf.RobertaTokenizer),
        None,
    ),
    "roberta-fill-mask": (hf.RobertaForMaskedLM, ROBERTA, byte_pairs(hf.RobertaTokenizer), None),
    "xlm-roberta-tag": (hf.XLMRobertaForTokenClassification, ROBERTA, xlm_unigram, None),
    "mpnet-classify": (hf.MPNetForSequenceClassification, BERT, mpnet_wordpiece, None),
    "modernbert-classify": (
        hf.ModernBertForSequenceClassification,
        MODERN,
        byte_pairs(hf.RobertaTokenizer),
        None,
    ),
    "bert-classify": (hf.BertForSequenceClassification, BERT, wordpiece(True), None),
    "bert-tag": (hf.BertForTokenClassification, BERT, wordpiece(False), None),
    "bert-fill-mask": (hf.BertForMaskedLM, BERT, wordpiece(True), None),
    "bert-embed": (hf.BertModel, BERT, wordpiece(True), None),
    "distilbert-classify": (
        hf.DistilBertForSequenceClassification,
        DISTILBERT,
        wordpiece(True),
        None,
    ),
    "distilbert-fill-mask": (hf.DistilBertForMaskedLM, DISTILBERT, wordpiece(False), None),
    "gpt2": (hf.GPT2LMHeadModel, GPT2, byte_pairs(hf.GPT2Tokenizer), {}),
    "llama": (hf.LlamaForCausalLM, LLAMA, digits_apart, {"repetition_penalty": 1.5}),
    "gpt-neox": (hf.GPTNeoXForCausalLM, NEOX, byte_pairs(hf.GPTNeoXTokenizer), {}),
}
CHATTING = {
    "llama2": (hf.LlamaForCausalLM, DECODER, decoder_tokenizers.llama2),
    "llama3": (
        hf.LlamaForCausalLM,
        {**DECODER, "rope_parameters": LLAMA3},
        decoder_tokenizers.llama3,
    ),
    "mistral": (
        hf.MistralForCausalLM,
        {**DECODER, "sliding_window": 4},
        decoder_tokenizers.mistral,
    ),
    "qwen2": (
        hf.Qwen2ForCausalLM,
        {**DECODER, "tie_word_embeddings": True},
        decoder_tokenizers.qwen,
    ),
    "qwen3": (hf.Qwen3ForCausalLM, DECODER, decoder_tokenizers.qwen),
    "gemma3": (hf.Gemma3ForCausalLM, GEMMA, decoder_tokenizers.gemma3),
}
for name, (kind, settings, make) in CHATTING.items():
    MODELS[name] = (kind, settings, lambda _, make=make: make(CORPUS, 120), {})


def special_ids(name, tokenizer):
    end, padding = tokenizer.eos_token_id, tokenizer.pad_token_id
    if name in CHATTING:
        others = tokenizer.convert_tokens_to_ids([OTHER_ENDS[name]] if name in OTHER_ENDS else [])
        ids = {"bos_token_id": tokenizer.bos_token_id, "pad_token_id": None}
        return ids | {"eos_token_id": [end, *others] if others else end}
    if name in ("gpt2", "gpt-neox"):
        return {"bos_token_id": end, "eos_token_id": end}
    if name.startswith("marian"):
        return {"eos_token_id": end, "pad_token_id": padding, "decoder_start_token_id": padding}
    return {"id2label": LABELS} if name.endswith(("classify", "tag")) else {}


def write(name, folder):
    kind, settings, new_tokenizer, defaults = MODELS[name]
    folder.mkdir(parents=True)
    tokenizer = new_tokenizer(folder)
    size = len(tokenizer) + 3 * ("t5" in name)  # T5 has more rows than pieces
    torch.manual_seed(0)
    model = kind(kind.config_class(vocab_size=size, **settings, **special_ids(name, tokenizer)))
    if name == "flan-t5":
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for key, tensor in model.state_dict().items():
        # Biases start at 0 and gains at 1, which would hide a wrong use of them.
        if not (name.startswith("marian") and "embed_positions" in key):
            tensor.normal_(float("norm" in key.lower() and key.endswith("weight")), 0.5)
    if defaults is not None:
        never = {model.config.pad_token_id, tokenizer.unk_token_id, *range(len(tokenizer), size)}
        never |= {1, 3} if name == "llama" else set()
        if name in CHATTING or name == "gpt-neox":
            unseen = tokenizer.get_vocab().keys() & {"<0xFF>", "ÿ", tokenizer.bos_token}
            never |= {*tokenizer.convert_tokens_to_ids(list(unseen))}
        for index in never - {None, tokenizer.eos_token_id}:  # as after training
            model.get_output_embeddings().weight.data[index] *= 0.01
        model.generation_config.update(**defaults)
    if name == "marian-renormalized":  # real ones put much probability on padding
        model.generation_config.bad_words_ids = [[tokenizer.pad_token_id]]
        model.final_logits_bias[0, tokenizer.pad_token_id] += 5
        model.get_output_embeddings().weight.data[tokenizer.pad_token_id].normal_(0, 1)
    if name == "llama":
        model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="5kB")
    else:
        model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if name == "llama2":  # as the real one names it, which overrules some of tokenizer.json
        config = json.loads((folder / "tokenizer_config.json").read_text())
        config |= {"tokenizer_class": "LlamaTokenizer", "legacy": False}
        (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")
    if name == "bert-embed":
        encoder = modules.Transformer(str(folder), max_seq_length=48)
        steps = [encoder, modules.Pooling(8, "cls"), modules.Normalize()]
        SentenceTransformer(modules=steps).save(str(folder), create_model_card=False)
    if (folder / "tokenizer.json").exists():
        compact = json.dumps(json.loads((folder / "tokenizer.json").read_text()))
        (folder / "tokenizer.json").write_text(compact + "\n")
    samples = [*ENGLISH, "The men.", "A dog."] if name == "marian-renormalized" else ENGLISH[::2]
    record(folder, [*ENGLISH, *GERMAN, ">>de<< A dog.", *AWKWARD], samples, folder)


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        shutil.rmtree(CHECKPOINTS / name, ignore_errors=True)
        write(name, CHECKPOINTS / name)
