"""A run that is killed again and again ends as an unbroken one does. `make stress` runs this."""

import random
import time

import keras_transformer_blocks as ktb
from tests.helpers import assert_same_weights
from tests.processes import finish, started, train_command, wait_until, write_pairs

KILLS = 20


def test_a_run_resumes_after_each_kill(pairs, tmp_path):
    corpus, flags = write_pairs(tmp_path / "pairs.tsv", pairs), "--epochs 60 --seed 0 --resume"
    out, rng, in_a_save = tmp_path / "killed", random.Random(0), 0

    def drafts():
        return set(out.glob(".draft-*/checkpoint.zip"))

    with started(train_command(corpus, tmp_path / "unbroken", flags)) as unbroken:
        for number in range(KILLS):
            had_checkpoint, old = (out / "checkpoint.zip").exists(), drafts()
            with started(train_command(corpus, out, flags)) as process:
                if number % 5 == 0:  # while it starts, reads, tokenizes or compiles
                    time.sleep(rng.uniform(5, 25))
                else:
                    wait_until(lambda old=old: drafts() - old, process)
                    time.sleep(rng.uniform(0, 0.02 if number % 2 else 2))
                process.kill()
                errors = finish(process, status=-9)
            in_a_save += bool(drafts() - old)
            assert "error" not in errors
            assert number % 5 == 0 or ("Resuming after step" in errors) == had_checkpoint
        with started(train_command(corpus, out, flags)) as last:
            assert "Resuming after step" in finish(last)
        finish(unbroken)
    print(f"\n{in_a_save} of {KILLS} kills came during a save.")
    assert in_a_save >= 3 and not list(out.glob(".*"))
    assert_same_weights(ktb.load(out).model, ktb.load(tmp_path / "unbroken").model)
