"""`ktb train` on two workers that die or are stopped. `make stress` runs this."""

import keras_transformer_blocks as ktb
from tests.helpers import assert_same_weights
from tests.processes import finish, started, train_command, two_workers, wait_until, write_pairs


def test_a_job_whose_worker_died_resumes_and_only_its_chief_writes(pairs, tmp_path):
    corpus, flags = write_pairs(tmp_path / "pairs.tsv", pairs[:400]), "--epochs 9 --seed 0"
    one, chiefs, peers = (tmp_path / name for name in ("one", "chief", "peer"))
    flags += " --dropout 0 --optimizer adamw --learning-rate 0.001 --resume"
    commands = [train_command(corpus, out, flags) for out in (chiefs, peers)]
    with two_workers(*commands) as (chief, peer):
        wait_until((chiefs / "checkpoint.zip").exists, chief)
        peer.kill()
        assert "A worker died" in finish(chief, status=2)
    with two_workers(*commands) as workers:
        assert all("Resuming after step" in finish(each) for each in workers)
    with started(train_command(corpus, one, flags)) as alone:
        finish(alone)
    assert_same_weights(ktb.load(chiefs).model, ktb.load(one).model, 1e-3)
    assert not peers.exists()


def test_workers_share_a_clock_and_stop_together(pairs, tmp_path):
    corpus, out = write_pairs(tmp_path / "pairs.tsv", pairs[:100]), tmp_path / "run"
    command = train_command(corpus, out, "--minutes 9")
    with two_workers(command, command) as (chief, peer):
        wait_until((out / "checkpoint.zip").exists, chief)
        peer.terminate()
        assert "holds the run up to step" in finish(chief, status=143)
        finish(peer, status=143)
    with two_workers(command, command) as (chief, peer):
        assert "already holds" in finish(chief, status=2)
        assert "Another worker stopped" in finish(peer, status=2)
