"""How the benchmarks run `ktb`, and an export under TF Serving's conditions."""

import json
import subprocess
import sys
from pathlib import Path

KTB = Path(sys.executable).with_name("ktb")
AS_SERVER = Path(__file__).parent.parent / "tests" / "serving" / "as_server.py"
REQUEST_ROWS = 32


def as_server(export: Path, requests: list[tuple[str, dict]]) -> list[tuple[dict, float]]:
    """Each reply, and its seconds."""
    command, job = [sys.executable, AS_SERVER, "--timed"], json.dumps({str(export): requests})
    return json.loads(subprocess.check_output(command, input=job, text=True))[str(export)]


def in_requests(export: Path, signature: str, output: str, **inputs: list[str]) -> list:
    starts = range(0, len(next(iter(inputs.values()))), REQUEST_ROWS)
    parts = [{n: rows[start:][:REQUEST_ROWS] for n, rows in inputs.items()} for start in starts]
    replies = as_server(export, [(signature, part) for part in parts])
    return [row for reply, _ in replies for row in reply[output]]


def translate_as_server(export: Path, sources: list[str]) -> list[str]:
    return in_requests(export, "serving_default", "text", text=sources)
