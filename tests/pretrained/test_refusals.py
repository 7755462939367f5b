"""What cannot be imported faithfully is refused by name, and leaves nothing behind."""

import json
import shutil
import sys

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

import keras_transformer_blocks as ktb
from keras_transformer_blocks.cli.main import run
from tests.pretrained.agreement import CHECKPOINTS

GENERATION, TOKENIZER = "generation_config.json", "tokenizer.json"


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(CHECKPOINTS / name, tmp_path / name)


def change(path, **settings):
    path.write_text(json.dumps({**json.loads(path.read_text()), **settings}))


@pytest.mark.parametrize(
    ("name", "file", "setting", "value"),
    [
        ("gpt2", "config.json", "model_type", "mamba"),
        ("gpt2", "config.json", "scale_attn_by_inverse_layer_idx", True),
        ("gpt2", "config.json", "activation_function", "quick_gelu"),
        ("gpt2", "config.json", "auto_map", {"AutoModelForCausalLM": "own.Model"}),
        ("gpt2", "config.json", "quantization_config", {"bits": 4}),
        ("gpt2", GENERATION, "eos_token_id", []),
        ("gpt2", GENERATION, "typical_p", 0.5),
        ("gpt2", TOKENIZER, "pre_tokenizer", {"type": "Split"}),
        ("qwen2", "config.json", "use_sliding_window", True),
        ("gemma3", "config.json", "final_logit_softcapping", 30.0),
        ("llama", "config.json", "attention_bias", True),
        ("llama", "model.safetensors.index.json", "weight_map", {"a": "../other.safetensors"}),
        ("bart", "config.json", "architectures", ["BartForSequenceClassification"]),
        ("bart", "config.json", "decoder_ffn_dim", 99),
        ("marian", "config.json", "share_encoder_decoder_embeddings", False),
        ("t5", "config.json", "feed_forward_proj", "gated-relu"),
        ("bert-tag", "config.json", "position_embedding_type", "relative_key"),
        ("bert-tag", TOKENIZER, "normalizer", {"type": "NFKD"}),
        ("bert-classify", "config.json", "problem_type", "regression"),
        ("bert-tag", "tokenizer_config.json", "tokenizer_class", "FlaubertTokenizer"),
        ("modernbert-classify", "config.json", "layer_types", ["sliding_attention"] * 4),
        ("bert-embed", "config_sentence_transformers.json", "truncate_dim", 4),
        ("bert-embed", "1_Pooling/config.json", "pooling_mode", "weightedmean"),
    ],
)
def test_a_setting_that_would_be_computed_differently_is_named(copy_of, name, file, setting, value):
    folder = copy_of(name)
    change(folder / file, **{setting: value})
    with pytest.raises(ValueError, match=f"{file} of .* has `{setting}`.*not supported"):
        ktb.pretrained.load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"adapter.weight": np.ones(2, "float32")}, "1 tensors that no layer.*adapter.weight"),
        ({"transformer.ln_f.bias": None}, "lacks the tensor `ln_f.bias`"),
        ({"transformer.ln_f.bias": np.ones(3, "float32")}, r"shape \(3,\).*implies \(8,\)"),
        ({"transformer.ln_f.bias": np.ones(8, "int8")}, "is I8"),
    ],
)
def test_every_tensor_is_accounted_for(copy_of, changes, message):
    file = copy_of("gpt2") / "model.safetensors"
    tensors = {**safetensors.numpy.load_file(file), **changes}
    safetensors.numpy.save_file({k: v for k, v in tensors.items() if v is not None}, file)
    with pytest.raises(ValueError, match=message):
        ktb.pretrained.load(file.parent)


@pytest.mark.parametrize(
    "setting", ["max_length", "forced_eos_token_id", "num_return_sequences", "a_later_invention"]
)
def test_a_generation_setting_that_is_not_used_is_named(copy_of, setting):
    folder = copy_of("gpt2")
    change(folder / GENERATION, **{setting: 30})
    with pytest.warns(UserWarning, match=f"does not use.*: `{setting}`"):
        ktb.pretrained.load(folder)


def test_missing_and_damaged_files_are_named(copy_of, monkeypatch):
    folder = copy_of("gpt2")
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"model.safetensors of .* damaged"):
        ktb.pretrained.load(folder)
    weights.rename(folder / "pytorch_model.bin")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        with pytest.raises(ImportError, match=r"needs PyTorch.*refs/pr/N"):
            ktb.pretrained.load(folder)
    (folder / "pytorch_model.bin").unlink()
    with pytest.raises(FileNotFoundError, match=r"neither model\.safetensors"):
        ktb.pretrained.load(folder)
    (folder / TOKENIZER).unlink()
    with pytest.raises(FileNotFoundError, match=r"no tokenizer\.json"):
        ktb.pretrained.load(folder)
    (folder / "config.json").write_text("{")
    with pytest.raises(ValueError, match=r"config.json of .* damaged"):
        ktb.pretrained.load(folder)
    with pytest.raises(ValueError, match="`prefix` is for translate and embed"):
        ktb.pretrained.load(CHECKPOINTS / "bert-tag", prefix="a")


def test_an_older_vocabulary_without_a_special_token_is_named(copy_of):
    folder = copy_of("bert-tag")
    (folder / TOKENIZER).unlink()
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[SEP]\ndog\n")
    with pytest.raises(ValueError, match=r"vocab.txt of .* lacks the special token '\[CLS\]'"):
        ktb.pretrained.load(folder)


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt, 130), (ConnectionError, 2)])
def test_an_interrupted_download_leaves_no_run(copy_of, tmp_path, monkeypatch, failure, status):
    folder = copy_of("gpt2")

    def download(name, revision, allow_patterns):
        if "model.safetensors" in allow_patterns:
            raise failure
        return folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert run(["import", "some/model", "--out", str(tmp_path / "run")]) == status
    assert not (tmp_path / "run").exists()


def test_an_interrupted_save_leaves_no_run(tmp_path, monkeypatch):
    task = ktb.pretrained.load(CHECKPOINTS / "gpt2")

    def interrupt(path):
        raise KeyboardInterrupt

    monkeypatch.setattr(task.tokenizer, "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        task.save(tmp_path / "run")
    assert not (tmp_path / "run").exists()
