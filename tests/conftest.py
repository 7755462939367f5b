import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The models here are so small that compiling them, not running them, takes the time.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")

import keras
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seed():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def pairs():
    from keras_transformer_blocks.data.synthetic import synthetic_pairs

    return synthetic_pairs(3000)


@pytest.fixture(scope="session")
def translator(pairs):
    """Trained on all but the last 100 synthetic pairs, well enough to get most of those right."""
    import keras_transformer_blocks as ktb

    keras.utils.set_random_seed(0)
    tokenizer = ktb.text.SentencePieceTokenizer.train(text for pair in pairs for text in pair)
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
