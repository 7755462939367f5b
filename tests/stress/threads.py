"""Many clients of one loaded export. `make stress` runs this, and it needs Linux."""

import concurrent.futures
import json
import random
import resource
import sys
from pathlib import Path
from statistics import median

import pytest
import tensorflow as tf

from tests.helpers import ROOT, run_python
from tests.serving.as_server import answer, disable_xla

THREADS, REQUESTS, MEASURES = 8, 5000, 10


def test_each_row_gets_the_answer_it_gets_alone_in_flat_memory(translator, pairs, tmp_path):
    from tests.serving.client import BAD

    (tmp_path / "rows.json").write_text(json.dumps([[s for s, _ in pairs[-100:]], [*BAD.values()]]))
    arguments = translator.export(tmp_path), tmp_path / "rows.json"
    megabytes = json.loads(run_python("-m", "tests.stress.threads", *arguments, cwd=ROOT))
    print(f"\nMB after each {REQUESTS // MEASURES} requests: {megabytes}")
    assert median(megabytes[MEASURES // 2 :]) < 1.05 * median(megabytes[: MEASURES // 2])


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() // 10**6


def main(export, rows_file):
    ordinary, bad = json.loads(Path(rows_file).read_text())
    disable_xla()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], export).signature_def

        def translate(texts):
            reply = answer(session, signatures["serving_default"], {"text": texts})
            return [dict(zip(reply, row, strict=True)) for row in zip(*reply.values(), strict=True)]

        alone = {text: translate([text])[0] for text in [*ordinary, *bad]}

        def request(seed):
            rng = random.Random(seed)
            count = rng.randint(1, 6)
            texts = [rng.choice(bad if rng.random() < 0.15 else ordinary) for _ in range(count)]
            for text, row in zip(texts, translate(texts), strict=True):
                score = pytest.approx(alone[text]["score"], abs=1e-3, rel=1e-4)
                assert row == {**alone[text], "score": score}, text[:40]

        megabytes = []
        with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
            for first in range(MEASURES):
                list(pool.map(request, range(first, REQUESTS, MEASURES)))
                megabytes.append(resident_megabytes())
    print(json.dumps(megabytes))


if __name__ == "__main__":
    main(*sys.argv[1:])
