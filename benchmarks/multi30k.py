"""Train on Multi30k with default settings, export, and score under TF Serving's conditions.

    .venv/bin/python benchmarks/multi30k.py FOLDER [--minutes 10] [--out RUN]

FOLDER holds train, val and test_2016_flickr, each as .en.gz and .de.gz, and the reference that
papers score against, test_2016_flickr.lc.norm.tok.de. Install the extra `benchmark`, and run
nothing beside it.
"""

import argparse
import gzip
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import sacrebleu
import sacremoses
from commands import KTB, translate_as_server


def files(folder: Path, split: str) -> list[Path]:
    return [folder / f"{split}.{language}.gz" for language in ("en", "de")]


def as_in_papers(texts: list[str]) -> list[str]:
    """The steps that made the corpus's lowercased and Moses-tokenized reference."""
    normalizer, tokenizer = sacremoses.MosesPunctNormalizer("de"), sacremoses.MosesTokenizer("de")
    return [tokenizer.tokenize(normalizer.normalize(t.lower()), return_str=True) for t in texts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", default="10")
    parser.add_argument("--out", help="keep the run there")
    arguments = parser.parse_args()
    sources, references = (
        gzip.decompress(path.read_bytes()).decode().splitlines()
        for path in files(arguments.folder, "test_2016_flickr")
    )
    tokenized = (arguments.folder / "test_2016_flickr.lc.norm.tok.de").read_text("utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        run, serving = arguments.out or Path(scratch, "run"), Path(scratch, "serving")
        data = ["--train", *files(arguments.folder, "train")]
        data += ["--valid", *files(arguments.folder, "val")]
        started = time.monotonic()
        subprocess.check_call(
            [KTB, "train", "translate", *data, "--minutes", arguments.minutes, "--out", run]
        )
        seconds = time.monotonic() - started
        peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss  # Linux's unit
        subprocess.check_call([KTB, "export", run, serving, "--beams", "4"])
        translations = translate_as_server(serving / "1", sources)

    print(f"training command: {seconds:.0f} s, peak memory {peak_kib * 1024 / 1e9:.2f} GB")
    for metric in (sacrebleu.BLEU(), sacrebleu.CHRF()):
        score = metric.corpus_score(translations, [references])
        print(f"{score.name} {score.score:.1f}  {metric.get_signature()}")
    metric = sacrebleu.BLEU(tokenize="none", force=True)
    score = metric.corpus_score(as_in_papers(translations), [tokenized.splitlines()])
    print(f"BLEU {score.score:.2f}, lowercased and Moses-tokenized")


if __name__ == "__main__":
    main()
