"""How the benchmarks run `ktb`, and an export under TF Serving's conditions."""

import json
import subprocess
import sys
from pathlib import Path

KTB = Path(sys.executable).with_name("ktb")
AS_SERVER = Path(__file__).parent.parent / "tests" / "serving" / "as_server.py"
REQUEST_ROWS = 32


def translate_as_server(export: Path, sources: list[str]) -> list[str]:
    requests = [
        ("serving_default", {"text": sources[start : start + REQUEST_ROWS]})
        for start in range(0, len(sources), REQUEST_ROWS)
    ]
    replies = subprocess.check_output(
        [sys.executable, AS_SERVER], input=json.dumps({str(export): requests}), text=True
    )
    return [text for reply in json.loads(replies)[str(export)] for text in reply["text"]]
