"""Results on standard output, and messages on standard error."""

import re
import sys
from collections.abc import Iterable

# All that some reader of the output takes for the end of a line
LINE_BREAKS = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
# Python arguments that the library's messages name, and that have a flag of the same name
_ARGUMENT = re.compile(
    r"`(batch_tokens|beams|dropout|epochs|hidden_dim|intermediate_dim|learning_rate|length_penalty"
    r"|max_length|max_new_tokens|minutes|num_heads|num_layers|vocabulary_size|columns|n_best"
    r"|min_new_tokens|prefix|revision|split_sentences|languages|delimiter|accumulate"
    r"|optimizer|preset|position|norm_placement|length|sliding_window|kind|layers|heads"
    r"|batches|points|radius"
    r"|temperature|top_k|top_p|seed|repetition_penalty|no_repeat_ngram_size)\b(?!=`)"
)


def write_lines(lines: Iterable[str]) -> None:
    """In UTF-8, whatever the locale."""
    sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
    sys.stdout.buffer.flush()


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def as_flags(message: str) -> str:
    """Respell `num_heads` as `--num-heads`."""
    message = message.replace(", or set `head_dim`", "")  # it has no flag
    message = message.replace("`lora_rank", "`--lora")
    return _ARGUMENT.sub(lambda match: f"`--{match[1].replace('_', '-')}", message)
