"""Two replicas, and two workers, against one device on the same global batches."""

import numpy as np
import pytest

from tests.distribution.runs import CASES
from tests.processes import finish, started, two_workers

pytestmark = pytest.mark.slow


def runs(kind, out):
    return ["-m", "tests.distribution.runs", kind, out]


def test_replicas_and_workers_reach_one_devices_losses_and_weights(tmp_path):
    one, *others = (tmp_path / f"{name}.npz" for name in ("one", "replicas", "chief", "peer"))
    with started(runs("one", one)) as alone, started(runs("replicas", others[0])) as mirrored:
        finish(alone), finish(mirrored)
    with two_workers(runs("workers", others[1]), runs("workers", others[2])) as workers:
        list(map(finish, workers))
    expected = np.load(one)
    assert len(expected) == 2 * len(CASES)
    for path in others:
        for name, values in np.load(path).items():
            message = f"{path.stem}, {name}"
            np.testing.assert_allclose(values, expected[name], 1e-4, 1e-4, err_msg=message)
