"""What sentence-transformers saves beside a checkpoint counts here as it does there."""

import json
import shutil

import numpy as np
import pytest

import keras_transformer_blocks as ktb
from tests.pretrained.agreement import CHECKPOINTS

OWN, SIGMOID = "config_sentence_transformers.json", "torch.nn.modules.activation.Sigmoid"
PAIRS = [("a dog", "The dog sees a cat."), ("a dog", "Two birds.")]


def imported(name, folder, file, **settings):
    path = shutil.copytree(CHECKPOINTS / name, folder / name) / file
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))
    ktb.pretrained.load(path.parent).save(folder / "run")
    return ktb.load(folder / "run")


@pytest.fixture(scope="module")
def logits():
    return np.array(ktb.pretrained.load(CHECKPOINTS / "bert-rerank").predict(PAIRS))


@pytest.mark.parametrize(
    ("file", "settings", "has_sigmoid"),
    [
        ("config.json", {"sbert_ce_default_activation_function": SIGMOID}, True),
        ("config.json", {"sentence_transformers": {"activation_fn": SIGMOID}}, True),
        (OWN, {"model_type": "CrossEncoder"}, True),
        (OWN, {"model_type": "CrossEncoder", "activation_fn": "torch.nn.Identity"}, False),
    ],
)
def test_a_cross_encoder_has_its_activation(logits, tmp_path, file, settings, has_sigmoid):
    task = imported("bert-rerank", tmp_path, file, **settings)
    expected = 1 / (1 + np.exp(-logits)) if has_sigmoid else logits
    np.testing.assert_allclose(task.predict(PAIRS), expected, atol=1e-5)
    assert task.evaluate(zip(PAIRS, expected.tolist(), strict=True))["rmse"] < 1e-5
    for_values = task.from_task(task, list(zip(PAIRS, [4.0, 1.5], strict=True)))
    np.testing.assert_allclose(for_values.predict(PAIRS), logits, atol=1e-5)


def test_another_activation_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"activation_fn.*Tanh"):
        imported("bert-rerank", tmp_path, OWN, model_type="CrossEncoder", activation_fn="nn.Tanh")


def test_an_embedder_has_its_prompts(tmp_path):
    prompts = {"query": "a question: ", "passage": "an answer: ", "topic": "the topic: "}
    task = imported("bert-embed", tmp_path, OWN, prompts=prompts, default_prompt_name=None)
    by_name = {None: "", "document": prompts["passage"], **prompts}
    found = [task.predict(["a dog"], prompt_name=name)[0] for name in by_name]
    np.testing.assert_allclose(
        found, task.predict([f"{each}a dog" for each in by_name.values()]), atol=1e-5
    )
    signatures = task._signatures(task._checked_options({}))
    for side, vector in zip(("document", "query"), found[1:], strict=False):
        np.testing.assert_allclose(
            signatures[side].function(text=["a dog"])["embedding"], [vector], atol=1e-5
        )
    with pytest.raises(ValueError, match="prompt_name"):
        task.predict(["a dog"], prompt_name="other")
