"""A task's export, run in this process as a server would run it."""

import functools
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_transformer_blocks.backend.text_ops import check_text_ops, tf
from keras_transformer_blocks.errors import UsageError
from keras_transformer_blocks.runs.folder import CHECKPOINT, MANIFEST, current
from keras_transformer_blocks.serving.description import read_description, version_in
from keras_transformer_blocks.tasks import prediction


def export_in(path: Path) -> Path | None:
    """The version of an export that `path` stands for. A run that holds one is still a run."""
    if not path.is_dir() or any(current(path, name).exists() for name in (MANIFEST, CHECKPOINT)):
        return None
    return version_in(path)


class ExportedTask:
    """One version of an export. Its options were fixed when it was written."""

    def __init__(self, version: Path) -> None:
        check_text_ops()
        self.version, self.description = version, read_description(version)

    @functools.cached_property
    def _saved(self) -> Any:
        importlib.import_module("tensorflow_text")  # which registers the tokenizer's ops
        try:
            return tf.saved_model.load(str(self.version))
        except (tf.errors.OpError, OSError) as error:
            raise UsageError(f"The export in {self.version} cannot be loaded: {error}") from error

    def inputs_of(self, signature: str) -> list[str]:
        """The names of its texts, in order."""
        known = self.description["signatures"]
        if signature not in known:
            raise UsageError(
                f"The export in {self.version} has no signature `{signature}`, only "
                f"{', '.join(known)}."
            )
        names = sorted(known[signature]["inputs"])
        if names not in (["text"], ["text", "text_pair"]):
            raise UsageError(f"The export in {self.version} takes {names}, which is not text.")
        return names

    def predict_details(self, signature: str, *columns: Sequence[str]) -> list[dict[str, Any]]:
        """A dict for each row, from a list of texts for each input. It warns of truncated rows."""
        names, function = self.inputs_of(signature), self._saved.signatures[signature]
        rows = prediction.map_rows(
            lambda *texts: dict(sorted(function(**dict(zip(names, texts, strict=True))).items())),
            *columns,
        )
        # An export of version 0.1.0 may not say why.
        flags = [{"reason": row.get("truncated") and row.get("reason", "unknown")} for row in rows]
        reasons = sorted({each["reason"] for each in flags if each["reason"]})
        causes = {each: prediction.Cause(f"their `reason` is {each!r}.") for each in reasons}
        prediction.warn_by_reason(columns[0], flags, causes)
        return rows


def main_output(row: dict[str, Any]) -> Any:
    """What the task's `predict` gives for this row."""
    if "label" in row and "labels" not in row:
        return row["label" if "probabilities" in row else "score"]
    return next(row[name] for name in ("labels", "embedding", "text") if name in row)
