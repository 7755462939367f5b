"""Two replicas, and two workers, against one device on the same global batches."""

import numpy as np
import pytest

from tests.distribution.runs import CASES, trained
from tests.processes import finish, started, two_workers

pytestmark = pytest.mark.slow

ON_WORKERS = ["fused loss", "accumulated"]
ON_REPLICAS = [name for name in CASES if name not in ON_WORKERS]


def runs(kind, out, names):
    return ["-m", "tests.distribution.runs", kind, out, *names]


def assert_as_on_one_device(paths, names):
    expected, _ = trained(names)
    assert len(expected) == 2 * len(names)
    for path in paths:
        with np.load(path) as found:
            for name, values in expected.items():
                message = f"{path.stem}, {name}"
                np.testing.assert_allclose(found[name], values, 1e-4, 1e-4, err_msg=message)


@pytest.mark.eager
def test_replicas_reach_one_devices_losses_and_weights(tmp_path):
    with started(runs("replicas", out := tmp_path / "replicas.npz", ON_REPLICAS)) as mirrored:
        finish(mirrored)
    assert_as_on_one_device([out], ON_REPLICAS)


@pytest.mark.eager
@pytest.mark.release
def test_workers_reach_one_devices_losses_and_weights(tmp_path):
    outs = [tmp_path / "chief.npz", tmp_path / "peer.npz"]
    with two_workers(*(runs("workers", out, ON_WORKERS) for out in outs)) as workers:
        list(map(finish, workers))
    assert_as_on_one_device(outs, ON_WORKERS)
