"""One JSON object of a checkpoint, whose refusals name the file and the setting."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from keras_transformer_blocks.errors import UsageError

_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_approximate",
    "gelu_fast": "gelu_approximate",
    "gelu_pytorch_tanh": "gelu_approximate",
    "silu": "silu",
    "swish": "silu",
}


class Settings:
    """A null counts as a setting that is left out."""

    def __init__(self, values: Any, place: str) -> None:
        if not isinstance(values, Mapping):
            raise UsageError(f"{place} is damaged: it does not hold a JSON object.")
        self.values = {name: value for name, value in values.items() if value is not None}
        self.nulls, self.place = values.keys() - self.values.keys(), place

    def __getitem__(self, name: str) -> Any:
        if name not in self.values:
            raise UsageError(f"{self.place} lacks the setting `{name}`.")
        return self.values[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.values.get(name, default)

    def part(self, values: Any) -> "Settings":
        """An object within this one."""
        return Settings(values or {}, self.place)

    def refusal(self, name: str, reason: str) -> UsageError:
        value = json.dumps(self.get(name), ensure_ascii=False)[:200]
        return UsageError(f"{self.place} has `{name}`: {value}, which is not supported: {reason}.")

    def expect(self, **only: Any) -> None:
        """Refuse a setting that these layers would compute differently."""
        for name, value in only.items():
            if self.get(name, value) != value:
                raise self.refusal(name, f"it must be {json.dumps(value)}")

    def one_of(self, name: str, choices: Collection[str], default: str | None = None) -> str:
        value = self[name] if default is None else self.get(name, default)
        if not isinstance(value, str) or value not in choices:
            raise self.refusal(name, f"it must be one of {', '.join(choices)}")
        return value

    def activation(self, name: str, default: str) -> str:
        """In the words of the `activation` option."""
        return _ACTIVATIONS[self.one_of(name, _ACTIVATIONS, default)]

    def architecture(self, *choices: str) -> str:
        """The class that saved the checkpoint; by default the first."""
        found = (self.get("architectures") or choices)[0]
        if found not in choices:
            raise self.refusal("architectures", f"it must be one of {', '.join(choices)}")
        return found
