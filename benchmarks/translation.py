"""t5-small on context, markup, terms and a domain, exported and under TF Serving's conditions.

    .venv/bin/python benchmarks/translation.py JOB DATA FOLDER

JOB is pronouns, documents, markup, glossary or law. DATA holds the folders contrapro, documents,
markup, glossary, law and newstest2014. FOLDER keeps the runs for later jobs.
`--valid` scores pronouns on ContraPro's validation part. With `--trained`, pronouns and documents
score t5-small after 30 minutes of training with context. Run nothing beside it.
"""

import argparse
import collections
import json
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import sacrebleu
from commands import KTB, T5, as_server, in_requests, translate_as_server

PRONOUN = re.compile(r"\b(?:er|ihn|ihm|sie|ihr|es)\b")
GENDERS = {"ihn": "er", "ihm": "er", "ihr": "sie"}
TAG = re.compile(r"<[^<>]*>")
NEWS_LINES = 500


def ktb(*arguments: object) -> str:
    return subprocess.check_output([KTB, *map(str, arguments)], text=True).strip()


def files(stem: Path) -> list[Path]:
    return [stem.with_suffix(language) for language in (".en", ".de")]


def lines(stem: Path) -> list[list[str]]:
    return [path.read_text("utf-8").rstrip("\n").split("\n") for path in files(stem)]


def run_of(name: str, data: Path, folder: Path) -> Path:
    training = {
        "documents": ["--context", 1, "--minutes", 30],
        "law": ["--lora", 8, "--minutes", 15, "--mix", *files(data / "documents" / "train")],
    }
    run = folder / name
    if not (run / "model.keras").exists():
        if name == "t5":
            ktb("import", *T5, "--out", run)
        else:
            corpus = files(data / name / "train")
            start = ["--from", run_of("t5", data, folder), "--train", *corpus]
            ktb("train", "translate", *start, *training[name], "--out", run)
    return run


def exported(run: Path, *flags: object, also: tuple[str, ...] = ()) -> Path:
    signatures = ("--signatures", "serving_default", *also)
    return Path(ktb("export", run, run / "serving", *flags, *signatures))


def bleu(outputs: list[str], references: list[str]) -> float:
    return sacrebleu.corpus_bleu(outputs, [references]).score


def pronouns(data: Path, folder: Path, name: str = "t5", part: str = "test") -> None:
    rows = list(map(json.loads, (data / "contrapro" / f"{part}.jsonl").read_text().splitlines()))
    choices = [{**row, "target": each} for row in rows for each in (row["target"], *row["wrong"])]
    keys = ("source", "target", "previous_source", "previous_target")
    columns = {key: [choice[key] for choice in choices] for key in keys}
    export = exported(run_of(name, data, folder), "--context", 1, also=("score_in_context",))
    blank = dict.fromkeys(keys[2:], [""] * len(choices))
    for kind, inputs in (("alone", columns | blank), ("in context", columns)):
        scores = in_requests(export, "score_in_context", "score", **inputs)
        right = sum(scores[i] > max(scores[i + 1 : i + 3]) for i in range(0, len(scores), 3))
        print(f"{name}, {kind}: ranks {right / len(rows):.1%} of {len(rows)} right", flush=True)
    report_written_pronouns(name, export, rows)


def report_written_pronouns(name: str, export: Path, rows: list[dict]) -> None:
    """The model translates the earlier sentence too, and may choose a noun of another gender."""

    def count(text: str) -> collections.Counter:
        return collections.Counter(
            GENDERS.get(each, each) for each in PRONOUN.findall(text.lower())
        )

    rows = [row for row in rows[::3] if count(row["target"]) - count(row["wrong"][0])]
    for kind, before in (("alone", "\n"), ("in context", "{previous_source}\n")):
        outputs = translate_as_server(
            export, [before.format(**row) + row["source"] for row in rows]
        )
        right = 0
        for row, output in zip(rows, outputs, strict=True):
            wanted = next(iter(count(row["target"]) - count(row["wrong"][0])))
            right += count(output.partition("\n")[2])[wanted] >= count(row["target"])[wanted]
        print(f"{name}, {kind}: writes {right / len(rows):.1%} of {len(rows)} right", flush=True)


def documents(data: Path, folder: Path, name: str = "t5") -> None:
    """All documents are one request, which the export batches side by side."""
    sources, references = lines(data / "documents" / "test")
    texts, run = "\n".join(sources).split("\n\n"), run_of(name, data, folder)
    for context in (0, 1):
        requests = [("serving_default", {"text": each}) for each in (["Hello."], texts, texts[:1])]
        _, (reply, seconds), (_, alone) = as_server(exported(run, "--context", context), requests)
        score = bleu("\n\n".join(reply["text"]).split("\n"), references)
        print(
            f"context {context}: {score:.2f} BLEU, {seconds / len(texts):.1f} s a document; "
            f"the first alone, {alone:.1f} s",
            flush=True,
        )


def elements(text: str) -> list[tuple[str, str]] | None:
    try:
        root = ElementTree.fromstring(f"<root>{text}</root>")
    except ElementTree.ParseError:
        return None
    return [(each.tag, "".join(each.itertext()).strip()) for each in root.iter()][1:]


def plain(text: str) -> str:
    return "".join(ElementTree.fromstring(f"<root>{text}</root>").itertext())


def markup(data: Path, folder: Path) -> None:
    (sources, references), run = lines(data / "markup" / "test"), run_of("t5", data, folder)
    outputs = translate_as_server(exported(run, "--markup"), sources)
    whole = sum(
        elements(output) is not None and sorted(TAG.findall(output)) == sorted(TAG.findall(source))
        for source, output in zip(sources, outputs, strict=True)
    )
    print(f"{whole} of {len(sources)} are well formed and have their source's tags")
    bare = list(map(plain, references))
    without = translate_as_server(exported(run), list(map(plain, sources)))
    print(
        f"BLEU {bleu(list(map(plain, outputs)), bare):.2f}; of plain text {bleu(without, bare):.2f}"
    )
    total = same = possible = 0
    for output, reference in zip(outputs, references, strict=True):
        own, wanted = (collections.Counter(elements(each)) for each in (output, reference))
        total, same = total + wanted.total(), same + (own & wanted).total()
        found = (rf"(?<!\w){re.escape(words)}(?!\w)" for _, words in wanted.elements())
        possible += sum(bool(re.search(each, plain(output))) for each in found)
    print(
        f"{same} of {total} tags enclose the reference's words; for {possible} it has those words"
    )


def glossary(data: Path, folder: Path) -> None:
    path, run = data / "glossary" / "iate.en-de.tsv", run_of("t5", data, folder)
    terms = dict(line.split("\t") for line in path.read_text("utf-8").splitlines()[1:])
    term = re.compile(rf"\b(?:{'|'.join(map(re.escape, sorted(terms, key=len)[::-1]))})\b")
    pairs = zip(*lines(data / "newstest2014" / "newstest2014"), strict=True)
    sources, references = map(list, zip(*(p for p in pairs if term.search(p[0])), strict=True))
    for flags in ([], ["--glossary", path]):
        outputs = translate_as_server(exported(run, *flags), sources)
        used = [
            bool(re.search(rf"(?i)\b{re.escape(terms[each])}", output))
            for source, output in zip(sources, outputs, strict=True)
            for each in term.findall(source)
        ]
        print(
            f"{'with' if flags else 'without'} it: {sum(used)} of {len(used)} terms in "
            f"{len(sources)} lines begin a word; {bleu(outputs, references):.2f} BLEU",
            flush=True,
        )


def law(data: Path, folder: Path) -> None:
    for name in ("t5", "law"):
        export = exported(run_of(name, data, folder))
        for stem in (data / "law" / "test", data / "newstest2014" / "newstest2014"):
            sources, references = (each[:NEWS_LINES] for each in lines(stem))
            score = bleu(translate_as_server(export, sources), references)
            print(f"{name} on {stem.parent.name}: {score:.2f} BLEU", flush=True)


def main() -> None:
    jobs = {job.__name__: job for job in (pronouns, documents, markup, glossary, law)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=list(jobs))
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--valid", action="store_true")
    parser.add_argument("--trained", action="store_true")
    arguments = parser.parse_args()
    options = {"name": "documents"} if arguments.trained else {}
    options |= {"part": "valid"} if arguments.valid else {}
    jobs[arguments.job](arguments.data, arguments.folder, **options)


if __name__ == "__main__":
    main()
