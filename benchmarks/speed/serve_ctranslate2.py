"""t5-small in CTranslate2, on every core, from text to text as the export is."""

import os
import sys
from pathlib import Path

from benchmarks.speed import work


def convert(folder: Path) -> None:
    import ctranslate2
    import transformers

    converter = ctranslate2.converters.TransformersConverter(work.T5)
    converter.convert(str(folder))
    transformers.AutoTokenizer.from_pretrained(work.T5).save_pretrained(folder / "tokenizer")
    work.report()


def serve(folder: Path, job: dict) -> None:
    # Only its converters need these, and they would add to its peak memory.
    sys.modules.update(torch=None, transformers=None)
    import ctranslate2
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer" / "tokenizer.json"))
    translator = ctranslate2.Translator(
        str(folder),
        "cpu",
        compute_type=job["precision"],
        intra_threads=len(os.sched_getaffinity(0)),
    )

    def translate(texts: list[str]) -> list[str]:
        sources = [tokenizer.encode(work.PREFIX + text).tokens for text in texts]
        results = translator.translate_batch(sources, beam_size=work.BEAMS, max_decoding_length=299)
        pieces = (result.hypotheses[0] for result in results)
        return [tokenizer.decode(list(map(tokenizer.token_to_id, row))) for row in pieces]

    work.report_requests(translate, job["sources"])


if __name__ == "__main__":
    job = work.job()
    folder = Path(job["folder"], "ctranslate2")
    serve(folder, job) if "precision" in job else convert(folder)
