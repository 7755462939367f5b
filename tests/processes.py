"""Training in processes of its own, alone or as two workers on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

from tests.helpers import ROOT

SMALL = "--hidden-dim 16 --num-layers 1 --num-heads 2 --intermediate-dim 16 --batch-tokens 256"
PATIENCE = 600  # seconds


def write_pairs(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return path


def train_command(corpus, out, flags):
    return [
        "-m",
        "_ktb_launcher",
        "train",
        "translate",
        "--train",
        corpus,
        "--out",
        out,
        *f"{SMALL} {flags}".split(),
    ]


@contextlib.contextmanager
def started(arguments, **environment):
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", **environment},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def two_workers(first, second):
    with socket.socket() as one, socket.socket() as other:
        addresses = []
        for each in (one, other):
            each.bind(("127.0.0.1", 0))
            addresses.append(f"127.0.0.1:{each.getsockname()[1]}")

    def config(index):
        task = {"type": "worker", "index": index}
        return json.dumps({"cluster": {"worker": addresses}, "task": task})

    with started(first, TF_CONFIG=config(0)) as chief, started(second, TF_CONFIG=config(1)) as peer:
        yield chief, peer


def finish(process, status=0):
    """Return its standard error."""
    _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, errors[-3000:]
    return errors


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.poll() is None, process.stderr.read()[-3000:]
        assert time.monotonic() < deadline
        time.sleep(0.001)
