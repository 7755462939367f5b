"""The classic faults of generation, on real checkpoints. They are downloaded, 620 MB."""

import pytest

import keras_transformer_blocks as ktb

pytestmark = [pytest.mark.slow, pytest.mark.release]


def test_distilgpt2_ends_in_a_whole_character_and_reads_a_last_space():
    task = ktb.pretrained.load("distilbert/distilgpt2")
    prompts = ["猫猫猫猫猫猫", "A woman in a red", "A woman in a red "]
    cats, bare, spaced = task.predict(prompts, max_new_tokens=4)
    assert cats == "猫" and bare == f" {spaced}"


def test_smollm2_says_why_it_stopped_and_reads_an_indentation():
    task = ktb.pretrained.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    turn = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
    (whole,) = task.predict_details([turn.format("Hello")])  # of more than 64 tokens
    (cut,) = task.predict_details([turn.format("Explain how to make pancakes.")], max_new_tokens=64)
    assert (whole["truncated"], whole["reason"]) == (False, "")
    assert (cut["truncated"], cut["reason"]) == (True, "length")
    code, year = task.predict(["def add(a, b):\n    ", "The war ended in "], max_new_tokens=4)
    assert code.startswith("return a + b") and year.isdigit()
