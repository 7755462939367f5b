"""The CPU time and memory until an export is ready: loaded, with its warm-up requests replayed.

They are those of `tensorflow_model_server` if it is on PATH, and else of a Python process.
"""

import resource
import time
from pathlib import Path

from benchmarks.speed import work
from tests.serving import model_server


def figures(export: Path) -> dict[str, float]:
    if not model_server.IS_INSTALLED:
        return _in_python(export)
    with model_server.running(export.parent):
        pass
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {"server's CPU s": used.ru_utime + used.ru_stime, "server's GB": _peak(used)}


def _peak(used: resource.struct_rusage) -> float:
    return used.ru_maxrss * 1024 / 1e9  # Linux's unit


def _in_python(export: Path) -> dict[str, float]:
    import tensorflow as tf

    from tests.serving.as_server import answer, disable_xla
    from tests.serving.client import warmup_requests

    requests = list(warmup_requests(export))
    disable_xla()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        started = time.process_time()
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(export)).signature_def
        for name, rows in requests:
            answer(session, signatures[name], rows)
    used = resource.getrusage(resource.RUSAGE_SELF)
    return {"Python's CPU s": time.process_time() - started, "Python's GB": _peak(used)}


if __name__ == "__main__":
    job = work.job()
    work.report(**figures(Path(job["folder"], job["precision"], "1")))
