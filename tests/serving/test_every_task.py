"""Exported equals in-process, for each task with random options, under the server's conditions."""

import itertools
import random

import keras
import numpy as np
import pytest

import keras_transformer_blocks as ktb
from keras_transformer_blocks.tasks import encoder_task, generating_task
from tests.helpers import randomize
from tests.options import POSITIONS, draw_options
from tests.serving.as_server import encoded
from tests.serving.client import BAD, assert_same_row, rows_of, serve, warmup_requests

pytestmark = pytest.mark.slow
M, T = ktb.models, ktb.tasks
TEXTS = ["The [MASK] sees a [MASK].", "I know that two birds have fed the king.", *BAD.values()]
TEXTS += ["The dog sees ", "The dog se"]  # prompts that end inside a token
CLIENTS = [TEXTS[2:7], TEXTS[:1], TEXTS[1:5]]
PAIRED = [[text for text in texts if text != BAD["huge"]] for texts in CLIENTS]
NEUTRAL = {
    "max_new_tokens": 0,
    "temperature": 0.0,
    "top_k": 0,
    "top_p": 1.0,
    "seed": 0,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
}
CHANGES = [
    {},
    {"max_new_tokens": 3},
    {"temperature": 1.3, "top_k": 40, "top_p": 0.9, "seed": 5},
    {"repetition_penalty": 2.0, "no_repeat_ngram_size": 2},
]
INVALID = dict.fromkeys(NEUTRAL, -7) | {"top_p": float("nan"), "no_repeat_ngram_size": 10**9}
CEILING = 70  # in place of 2,048 tokens, which take long to write
MOST_BYTES = 5000  # in place of 500,000, likewise
LABELS = {"labels": ["ja", "nö"]}
CASES = {
    "translate": (T.Translator, M.Transformer, {}, {}),
    "generate": (T.TextGenerator, M.CausalLM, {}, {}),
    "generate with a table": (T.TextGenerator, M.CausalLM, {"position": "learned"}, {}),
    "classify": (T.TextClassifier, M.SequenceClassifier, {"problem": "multi_label"}, LABELS),
    "tag": (T.TextTagger, M.TokenClassifier, {}, LABELS),
    "fill-mask": (T.MaskFiller, M.MaskedLM, {}, {}),
    "embed": (T.TextEmbedder, M.TextEncoder, {"pooling": "mean"}, {}),
    "pairs": (
        T.TextClassifier,
        M.SequenceClassifier,
        {"problem": "regression", "num_classes": 1, "num_token_types": 2},
        {"labels": ["value"], "pairs": True, "value_scale": (50, 3)},
    ),
}
SINGLE = [case for case in CASES if case != "pairs"]


@pytest.fixture(scope="module", autouse=True)
def small_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(generating_task, "MOST_SERVED_TOKENS", CEILING)
        patch.setattr(encoder_task, "MOST_SERVED_BYTES", MOST_BYTES)
        yield


def as_served(task, texts):
    """What Python gives for these texts under an export's limits."""
    if not isinstance(task, encoder_task.EncoderTask):
        return task.predict_details(map(encoded, texts))
    options = {"max_items": task.max_length} if task.kind in ("tag", "fill-mask") else {}
    rows = task.predict_details([encoded(text)[:MOST_BYTES] for text in texts], **options)
    for row, text in zip(rows, texts, strict=True):
        if len(text) > MOST_BYTES:
            row |= {"truncated": True, "reason": "input"}
            row |= {"text": text} if task.kind == "fill-mask" else {}
    return rows


def with_options(changes):
    rows = [{"text": TEXTS[1], **NEUTRAL, **change} for change in changes]
    return "with_options", {name: [row[name] for row in rows] for name in rows[0]}


def new_tasks(tokenizer):
    keras.utils.set_random_seed(0)
    rng = random.Random(0)
    positions = itertools.cycle(rng.sample(POSITIONS, 5))
    for case, (kind, model, changes, settings) in CASES.items():
        options = {**draw_options(rng, next(positions)), "num_layers": 1, "max_length": 20}
        model = randomize(model(tokenizer.vocabulary_size, **options | changes))
        yield case, kind(model, tokenizer, **settings, max_length=20)


@pytest.fixture(scope="module")
def served(tokenizer, tmp_path_factory):
    """For each case, the task and its export's replies by name."""
    tasks, requests = {}, {}
    for case, task in new_tasks(tokenizer):
        own = {
            "mixed": ("serving_default", {"text": TEXTS}),
            "many": ("serving_default", {"text": [TEXTS[1]] * 70 + TEXTS[:1]}),
            "batched": ("serving_default", [{"text": texts} for texts in CLIENTS]),
            "no rows": ("serving_default", {"text": []}),
            **{text: ("serving_default", {"text": [text]}) for text in TEXTS},
        }
        if case == "tag":
            own["entities"] = ("entities", [{"text": texts} for texts in CLIENTS])
        if case == "pairs":
            both = [{"text": each, "text_pair": each[::-1]} for each in PAIRED]
            own = {"pairs": ("pairs", both), "default": ("serving_default", both)}
        if hasattr(task.model, "generate"):
            own["options"] = with_options([*CHANGES, INVALID])
            own["endless"] = with_options([{"max_new_tokens": 2**31 - 1}])
        folder = task.export(tmp_path_factory.mktemp("export"))
        own.update({f"warm-up {request[0]}": request for request in warmup_requests(folder)})
        tasks[case], requests[folder] = task, own
    replies = serve(requests)
    return {case: (tasks[case], each) for case, each in zip(CASES, replies.values(), strict=True)}


@pytest.mark.parametrize("case", SINGLE)
def test_exported_equals_in_process_and_no_row_changes_another(served, case):
    task, replies = served[case]
    for text, row, own in zip(
        TEXTS, rows_of(replies["mixed"]), as_served(task, TEXTS), strict=True
    ):
        assert_same_row(row, own)
        assert_same_row(*rows_of(replies[text]), own)
        assert row["truncated"] == bool(row["reason"])
        assert row["truncated"] or text != BAD["huge"]
        if text == BAD["long"]:
            assert row["truncated"] == (case not in ("classify", "fill-mask", "embed"))
    *same, last = rows_of(replies["many"])  # more than are run at once
    assert len(same) == 70
    for row, text in ((same[0], TEXTS[1]), (same[-1], TEXTS[1]), (last, TEXTS[0])):
        assert_same_row(row, *task.predict_details([text]))
    assert rows_of(replies["no rows"]) == [] and rows_of(replies["warm-up serving_default"])


@pytest.mark.parametrize("case", SINGLE)
def test_clients_whose_requests_are_merged_and_split_get_what_they_get_alone(served, case):
    task, replies = served[case]
    for texts, reply in zip(CLIENTS, replies["batched"], strict=True):
        own = as_served(task, texts)
        for row, expected in zip(rows_of(reply), own, strict=True):
            assert_same_row(row, expected)


def test_pairs_and_entities_are_served_as_python_gives_them(served):
    task, replies = served["pairs"]
    assert replies["default"] == replies["pairs"]
    for texts, reply in zip(PAIRED, replies["pairs"], strict=True):
        texts = list(map(encoded, texts))
        own = task.predict_details(zip(texts, texts[::-1], strict=True))
        for row, expected in zip(rows_of(reply), own, strict=True):
            assert_same_row(row, expected)
    task, replies = served["tag"]
    for texts, reply in zip(CLIENTS, replies["entities"], strict=True):
        wanted = task.entities([encoded(text)[:MOST_BYTES] for text in texts])
        for row, own in zip(rows_of(reply), wanted, strict=True):
            found = list(zip(row["starts"], row["ends"], row["labels"], strict=True))
            assert found[: row["length"]] == [tuple(each.values())[:3] for each in own[:20]]
            assert row["truncated"] or len(own) <= 20


@pytest.mark.parametrize("case", ["translate", "generate"])
def test_each_row_gets_its_own_options_and_a_bad_one_is_repaired(served, case):
    task, replies = served[case]
    *rows, repaired = rows_of(replies["options"])
    for row, change in zip(rows, CHANGES, strict=True):
        assert_same_row(row, *task.predict_details(TEXTS[1:2], **change))
    assert len({row["text"] for row in rows}) == len(rows) and np.isfinite(repaired["score"])
    (endless,) = rows_of(replies["endless"])
    assert endless["truncated"] and len(endless["text"].split()) <= CEILING
    assert rows_of(replies["warm-up with_options"])
