"""How the benchmarks run `ktb`, and an export under TF Serving's conditions."""

import json
import os
import subprocess
import sys
from pathlib import Path

KTB = Path(sys.executable).with_name("ktb")
AS_SERVER = Path(__file__).parent.parent / "tests" / "serving" / "as_server.py"
REQUEST_ROWS = 32
T5 = ("google-t5/t5-small", "--prefix", "translate English to German:")


def as_server(export: Path, requests: list[tuple[str, dict]]) -> list[tuple[dict, float]]:
    """Each reply, and its seconds. oneDNN is on, as in the manual's `docker run`."""
    command, job = [sys.executable, AS_SERVER, "--timed"], json.dumps({str(export): requests})
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1"}
    printed = subprocess.check_output(command, input=job, text=True, env=environment)
    return json.loads(printed)[str(export)]


def in_requests(export: Path, signature: str, output: str, **inputs: list[str]) -> list:
    """Rows of like length share a request."""
    rows = list(zip(*inputs.values(), strict=True))
    order = sorted(range(len(rows)), key=lambda index: sum(map(len, rows[index])))
    groups = [order[start:][:REQUEST_ROWS] for start in range(0, len(order), REQUEST_ROWS)]
    parts = [{name: [own[i] for i in group] for name, own in inputs.items()} for group in groups]
    replies = as_server(export, [(signature, part) for part in parts])
    found = dict(zip(order, (row for reply, _ in replies for row in reply[output]), strict=True))
    return [found[index] for index in range(len(rows))]


def translate_as_server(export: Path, sources: list[str]) -> list[str]:
    return in_requests(export, "serving_default", "text", text=sources)
