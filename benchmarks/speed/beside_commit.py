"""This working tree beside an earlier commit: exports, training, and first waits.

    python -m benchmarks.speed.beside_commit COMMIT DATA [--parts ready translation tiny ...]

A machine's speed drifts by more than such a difference. So each side is a process that waits its
turn, and they take turns request by request and step by step.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import sacrebleu

from benchmarks.speed import work

ROOT = Path(__file__).parents[2]
_WORKER = Path(__file__).with_name("take_turns.py")
_STEPS, _WARMUP_STEPS, _PROMPTS = 100, 5, 8


def start(package: Path, *arguments: object) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, _WORKER, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={
            "TF_CPP_MIN_LOG_LEVEL": "3",
            "TF_ENABLE_ONEDNN_OPTS": "1",
            **os.environ,
            "PYTHONPATH": f"{package}{os.pathsep}{ROOT}",
        },
    )


def in_turns(workers: list[subprocess.Popen], jobs: list) -> list[list[dict]]:
    """Each worker's replies. They go first in turn."""
    replies: list[list[dict]] = [[] for _ in workers]
    for number, job in enumerate(jobs):
        for side in np.roll(range(len(workers)), number):
            print(json.dumps(job), file=workers[side].stdin, flush=True)
            replies[side].append(json.loads(workers[side].stdout.readline()))
    return replies


def show(title: str, replies: list[list[dict]]) -> None:
    then, now = (np.mean([reply["seconds"] for reply in side]) for side in replies)
    old, new = (side[-1]["gigabytes"] for side in replies)
    print(
        f"{title}: {then:.4f} s then, {now:.4f} s now, {now / then:.3f} times as long. "
        f"Peak memory: {old:.2f} GB then, {new:.2f} GB now",
        flush=True,
    )


def exported(packages: list[Path], folder: Path, job: str, *quantize: str) -> list[Path]:
    exports = [folder / "-".join([name, job, *quantize]) for name in ("then", "now")]
    if not exports[0].exists():
        both = zip(packages, exports, strict=True)
        for worker in [start(package, job, export, *quantize) for package, export in both]:
            worker.communicate()
    return exports


def ready(packages: list[Path], data: Path, folder: Path) -> None:
    exports = exported(packages, folder, "export")
    compare(*(start(ROOT, "ready", each).communicate()[0] for each in exports))


def translation(packages: list[Path], data: Path, folder: Path, *quantize: str) -> None:
    sources, references = (
        (data / "newstest2014" / f"newstest2014.{language}").read_text("utf-8").split("\n")
        for language in ("en", "de")
    )
    exports = exported(packages, folder, "export", *quantize)
    order = sorted(range(work.ROUNDS * work.ROUND_LINES), key=lambda line: len(sources[line]))
    requests = np.reshape([sources[line] for line in order], (-1, work.REQUEST_ROWS)).tolist()
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(start(ROOT, "serve", export)) for export in exports]
        in_turns(workers, [sources[-3:-1]])
        replies = in_turns(workers, requests)
        show(f"{work.REQUEST_ROWS} sentences", replies)
        show("One sentence", in_turns(workers, [[text] for text in sources[: work.SINGLES]]))
    for name, side in zip(("then", "now"), replies, strict=True):
        texts = [text for reply in side for text in reply["texts"]]
        bleu = sacrebleu.corpus_bleu(texts, [[references[line] for line in order]])
        print(f"BLEU {name}: {bleu.score:.2f}")


def int8(packages: list[Path], data: Path, folder: Path) -> None:
    translation(packages, data, folder, "int8")


def embedding(packages: list[Path], data: Path, folder: Path) -> None:
    lines = (data / "newstest2014/newstest2014.en").read_text("utf-8").split("\n")
    exports = exported(packages, folder, "export_embedder")
    by_length = sorted(lines[: work.ROUNDS * work.ROUND_LINES], key=len)
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(start(ROOT, "serve", each, "embedder")) for each in exports]
        in_turns(workers, [lines[-3:-1]])
        batches = np.reshape(by_length, (-1, work.REQUEST_ROWS)).tolist()
        show(f"{work.REQUEST_ROWS} texts", in_turns(workers, batches))
        singles = [[text] for text in lines[: work.SINGLES]]
        show("One text", in_turns(workers, singles))
        show("One text, of a length that came before", replies := in_turns(workers, singles))
    then, now = (np.array([reply["texts"] for reply in side]) for side in replies)
    print(f"The vectors differ by at most {np.abs(now - then).max():.1e}")


def generation(packages: list[Path], data: Path, folder: Path) -> None:
    lines = (data / "newstest2014/newstest2014.en").read_text("utf-8").split("\n")
    texts = [" ".join(line.split()[:8]) for line in lines[: _PROMPTS + 2 * work.REQUEST_ROWS]]
    prompts = [[text] for text in texts[:_PROMPTS]]
    exports = exported(packages, folder, "export_generator")
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(start(ROOT, "serve", each, "generator")) for each in exports]
        in_turns(workers, [lines[-2:-1]])
        show(f"{min(work.NEW_TOKENS)} tokens of SmolLM2 in int8", in_turns(workers, prompts))
        batches = np.reshape(texts[_PROMPTS:], (-1, work.REQUEST_ROWS)).tolist()
        show(f"The same for {work.REQUEST_ROWS} prompts", in_turns(workers, batches))


def tiny(packages: list[Path], data: Path, folder: Path) -> None:
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(start(p, "train", data / "multi30k")) for p in packages]
        in_turns(workers, [None] * _WARMUP_STEPS)
        show("A `tiny` step", in_turns(workers, [None] * _STEPS))


def long(packages: list[Path], data: Path, folder: Path) -> None:
    then, now = packages
    cases = {
        "8,192 tokens, with a window of 128": [(then, 8192, 128), (now, 8192, 128)],
        "8,192 tokens, causal": [(then, 8192), (now, 8192)],
        "That window, on 13,107 and 131,072 tokens, both now": [
            (now, 13_107, 128),
            (now, 131_072, 128),
        ],
    }
    for title, sides in cases.items():
        with contextlib.ExitStack() as stack:
            workers = [
                stack.enter_context(start(p, "long_step", folder, *own)) for p, *own in sides
            ]
            in_turns(workers, [None])
            show(title, in_turns(workers, [None] * 3))


def once(packages: list[Path], *arguments: object) -> None:
    """What a new process has to show, each side in turn."""
    compare(*(start(package, *arguments).communicate()[0] for package in packages))


def compare(*printed: str) -> None:
    then, now = map(json.loads, printed)
    for name in then:
        ratio = now[name] / then[name]
        print(
            f"{name}: {then[name]:,.2f} then, {now[name]:,.2f} now, {ratio:.2f} times", flush=True
        )


def waits(packages: list[Path], data: Path, folder: Path) -> None:
    once(packages, "first_steps", data / "multi30k")
    once(packages, "first_prediction", data)


def feeding(packages: list[Path], data: Path, folder: Path) -> None:
    once(packages, "feed", data / "multi30k")


def main() -> None:
    chosen = (ready, translation, int8, embedding, generation, tiny, long, waits, feeding)
    parts = {each.__name__: each for each in chosen}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit")
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        archive = [
            "git",
            "archive",
            arguments.commit,
            "keras_transformer_blocks",
            "_ktb_launcher.py",
        ]
        files = subprocess.run(archive, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        subprocess.run(["tar", "-x", "-C", name], input=files, check=True)
        for part in arguments.parts:
            parts[part]([Path(name), ROOT], arguments.data, Path(name))


if __name__ == "__main__":
    main()
