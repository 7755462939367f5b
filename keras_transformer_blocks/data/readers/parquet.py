"""The records of a Parquet file, as Hugging Face data sets ship them."""

import json
from typing import Any

from keras_transformer_blocks.data.readers.json_file import Records
from keras_transformer_blocks.data.readers.sources import Source
from keras_transformer_blocks.errors import require

_AT_ONCE = 256  # records


def parquet_records(source: Source) -> Records:
    parquet, arrow = (require(m, "tables", source.name) for m in ("pyarrow.parquet", "pyarrow"))
    with source.open(arrow.ArrowException, LookupError, TypeError, AttributeError) as stream:
        file = parquet.ParquetFile(stream, pre_buffer=False)  # its threads may outlive Python
        classes = _class_names(file.schema_arrow.metadata or {})
        batches = file.iter_batches(_AT_ONCE, use_threads=False)
        for number, record in enumerate((r for each in batches for r in each.to_pylist()), 1):
            named = {key: _named(record[key], classes[key]) for key in classes.keys() & record}
            yield number, {**record, **named}


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """A `ClassLabel` is stored as its number, alone or in a list."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    classes = {}
    for key, feature in features.items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            classes[key] = dict(enumerate(feature.get("names", ())))
    return {key: names for key, names in classes.items() if names}


def _named(value: Any, names: dict[int, str]) -> Any:
    """An example without a label has -1."""
    return [names.get(each) for each in value] if isinstance(value, list) else names.get(value)
