"""What an export says of itself, in a small JSON file beside its graph."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_transformer_blocks.backend.text_ops import tf
from keras_transformer_blocks.errors import UsageError

GRAPH, DESCRIPTION = "saved_model.pb", "info.json"


def latest_version(directory: Path) -> int:
    """The highest of the numbered folders, which is the one that TF Serving serves; or 0."""
    names = (entry.name for entry in directory.iterdir())
    return max((int(name) for name in names if name.isascii() and name.isdigit()), default=0)


def version_in(path: Path) -> Path | None:
    """`path` if it is an export's version, or else its latest one. None if it has none."""
    places = [path, path / str(latest_version(path))] if path.is_dir() else []
    return next((place for place in places if (place / GRAPH).is_file()), None)


def write_description(version: Path, description: Mapping[str, Any]) -> None:
    (version / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")


def read_description(version: Path) -> dict[str, Any]:
    """An export without the file, such as one of version 0.1.0, still has its signatures."""
    if not (version / DESCRIPTION).is_file():
        return {"signatures": signatures_in(version)}
    try:
        return dict(json.loads((version / DESCRIPTION).read_bytes()))
    except (ValueError, TypeError) as error:
        raise UsageError(f"{version / DESCRIPTION} is damaged: {error}") from error


def signatures_in(version: Path) -> dict[str, Any]:
    """The type and shape of each input and output, by signature, as the server will see them."""
    from google.protobuf.message import DecodeError
    from tensorflow.core.protobuf import saved_model_pb2

    try:
        (graph,) = saved_model_pb2.SavedModel.FromString((version / GRAPH).read_bytes()).meta_graphs
    except (DecodeError, ValueError) as error:
        raise UsageError(f"{version / GRAPH} is damaged: {error}") from error
    return signatures_of(graph)


def signatures_of(meta_graph: Any) -> dict[str, Any]:
    return {
        name: {"inputs": _tensors(signature.inputs), "outputs": _tensors(signature.outputs)}
        for name, signature in sorted(meta_graph.signature_def.items())
        if not name.startswith("__")
    }


def _tensors(infos: Mapping[str, Any]) -> dict[str, str]:
    def shown(info: Any) -> str:
        sizes = ("any" if axis.size < 0 else str(axis.size) for axis in info.tensor_shape.dim[1:])
        return f"{tf.as_dtype(info.dtype).name}[{', '.join(['batch', *sizes])}]"

    return {name: shown(infos[name]) for name in sorted(infos)}
