"""The CPU time until an export is ready: loaded, and with its warm-up requests replayed."""

import time
from pathlib import Path

import tensorflow as tf

from benchmarks.speed import work
from tests.serving.as_server import answer, disable_xla
from tests.serving.client import warmup_requests


def main() -> None:
    job = work.job()
    export, figures = Path(job["folder"], job["precision"], "1"), {}
    requests = list(warmup_requests(export))
    disable_xla()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        started = time.process_time()
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(export)).signature_def
        figures["CPU s to load"] = time.process_time() - started
        for name, rows in requests:
            answer(session, signatures[name], rows)
            figures[f"and {name}"] = time.process_time() - started
    work.report(**figures)


if __name__ == "__main__":
    main()
