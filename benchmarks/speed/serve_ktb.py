"""An export under TF Serving's conditions: a Session, no XLA, and this package not imported."""

import functools
from pathlib import Path

import tensorflow as tf

from benchmarks.speed import work
from tests.serving.as_server import answer, disable_xla

PROMPT = "Once upon a time"
_OFF = {"temperature": 0.0, "top_k": 0, "top_p": 1.0, "seed": 0, "repetition_penalty": 1.0}


def translation(session, signatures, job: dict) -> None:
    def translate(texts: list[str]) -> list[str]:
        reply = answer(session, signatures["serving_default"], {"text": texts})
        return [text.decode() for text in reply["text"]]

    work.report_requests(translate, job["sources"])


def embedding(session, signatures, job: dict) -> None:
    def embed(texts: list[str]) -> list[list[float]]:
        return answer(session, signatures["serving_default"], {"text": texts})["embedding"]

    work.report_requests(embed, job["sources"])


def generation(session, signatures, job: dict) -> None:
    def generate(tokens: int) -> None:
        row = {"text": PROMPT, "max_new_tokens": tokens, "no_repeat_ngram_size": 0, **_OFF}
        answer(session, signatures["with_options"], {name: [v] for name, v in row.items()})

    generate(2)
    rates = {
        work.rate_over(tokens): tokens / work.median_seconds(functools.partial(generate, tokens), 1)
        for tokens in work.NEW_TOKENS
    }
    work.report(**rates)


def main() -> None:
    job = work.job()
    run = {each.__name__: each for each in (translation, embedding, generation)}[job["part"]]
    disable_xla()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        export = str(Path(job["folder"], job["precision"], "1"))
        run(session, tf.compat.v1.saved_model.load(session, ["serve"], export).signature_def, job)


if __name__ == "__main__":
    main()
