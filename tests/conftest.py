import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The models here are so small that compiling them, not running them, takes the time.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
)
# On a GPU, JAX's products would round to TF32, and each worker would ask for most of the memory.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import keras
import pytest
from hypothesis import HealthCheck, settings

import keras_transformer_blocks as ktb
from tests.selection import backends_of

pytest.register_assert_rewrite("tests.pretrained.agreement")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=5 if keras.backend.backend() == "jax" else 20,  # it compiles each new shape
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")
gc.freeze()
gc.set_threshold(100_000)  # a trace makes millions of objects, and little garbage


def pytest_addoption(parser):
    about = "run the tests on this backend, whichever their marks choose"
    parser.addoption("--every-case", action="store_true", help=about)
    parser.addoption("--no-skips", action="store_true", help="a test that would be skipped fails")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome, report.longrepr = "failed", f"It may not be skipped. {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def seed():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """TensorFlow keeps millions of objects of old graphs, which each collection would walk."""
    yield
    gc.collect()
    gc.freeze()


def optimize_graphs(patch, wanted):
    """XLA and Grappler take seconds over a step that most tests then run a few times."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not wanted})
        patch.undo()
        if not wanted:
            target = "keras_transformer_blocks.backend.tensorflow_step.with_xla_if_fixed"
            patch.setattr(target, lambda step, data: step)


@pytest.fixture(scope="session", autouse=True)
def compiler_patch():
    with pytest.MonkeyPatch.context() as patch:
        optimize_graphs(patch, False)
        yield patch


@pytest.fixture(autouse=True)
def xla_where_marked(request, compiler_patch):
    wanted = request.node.get_closest_marker("xla")
    if wanted:
        optimize_graphs(compiler_patch, True)
    yield
    if wanted:
        optimize_graphs(compiler_patch, False)


@pytest.fixture(autouse=True)
def eager_where_marked(request, monkeypatch):
    """Fixtures of a wider scope are made before this, so they train in a graph for any test."""
    if request.node.get_closest_marker("eager") and keras.backend.backend() == "tensorflow":
        monkeypatch.setattr(keras.Model, "run_eagerly", property(lambda _: True, lambda *_: None))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("every_case"):
        keep_this_backends(config, items)
    group_by_fixtures(items)


def keep_this_backends(config, items):
    backends, here = backends_of(items), keras.backend.backend()
    config.hook.pytest_deselected(items=[item for item in items if here not in backends[item]])
    items[:] = [item for item in items if here in backends[item]]


def group_by_fixtures(items):
    """Each costly fixture is made by one worker only."""
    translating = {item.path for item in items if "translator" in item.fixturenames}
    for item in items:
        group = "translator" if item.path in translating else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def pairs():
    from keras_transformer_blocks.data.synthetic import synthetic_pairs

    return synthetic_pairs(3000)


@pytest.fixture(scope="session")
def tokenizer(pairs):
    return ktb.text.SentencePieceTokenizer.train(text for pair in pairs for text in pair)


@pytest.fixture(scope="session")
def translator(pairs, tokenizer):
    """Trained on all but the last 100 synthetic pairs, well enough to get most of those right."""
    keras.utils.set_random_seed(0)
    model = ktb.models.Transformer.from_preset(
        "tiny",
        vocabulary_size=tokenizer.vocabulary_size,
        hidden_dim=64,
        num_layers=1,
        intermediate_dim=128,
        dropout=0.0,
    )
    task = ktb.tasks.Translator(model, tokenizer, max_length=40)
    task.fit(pairs[:-100], epochs=10, batch_tokens=512, seed=0, verbose=False)
    return task
