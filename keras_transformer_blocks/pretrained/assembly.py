"""What all families share."""

from keras_transformer_blocks.errors import invalid


def usual_rate(hidden_dim: int) -> float:
    """For fine-tuning: 4e-5 at BERT's width, within the range that its authors advise."""
    return 0.03 / hidden_dim


def refuse_prefix(prefix: str | None, kind: str) -> None:
    if prefix:
        raise invalid("prefix", f"is for translate and embed; this checkpoint is for {kind}.")
