"""The names that options take. The command line needs them before Keras is imported."""

MASK_KINDS = ("causal", "padding", "window", "packed")
NORM_PLACEMENTS = ("post", "pre", "deep")
OPTIMIZERS = ("adamw", "muon")
POSITIONS = ("sinusoidal", "learned", "rotary", "alibi", "relative")
PRECISIONS = ("float32", "bfloat16", "float16")
PRESETS = ("tiny", "small", "base", "big", "tiny-fast")
PROBLEMS = ("single_label", "multi_label", "regression")
QUANTIZATIONS = ("int8",)
SPLIT_SENTENCES = ("auto", "always", "never")
LONG_TEXTS = ("windows", "cut")
ROLES = ("system", "user", "assistant")
