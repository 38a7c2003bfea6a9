"""Samples into a batch."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch

from rowpane._errors import DataError
from rowpane.torch._tensors import to_tensor


def collate(values: Sequence[Any], indices: Sequence[int], path: str = "sample") -> Any:
    """Stacks arrays and numbers into tensors, through dicts and tuples. The rest stay lists."""
    first = values[0]

    def require_same(what: str, traits: list[Any], advice: str) -> None:
        for index, trait in zip(indices, traits, strict=True):
            if trait != traits[0]:
                raise DataError(
                    f"{path} has the {what} {traits[0]} at index {indices[0]} but {trait} at "
                    f"index {index}; {advice}"
                )

    kinds = [_kind(value) for value in values]
    if "text or other object" in kinds and "array" not in kinds:
        return list(values)
    require_same("kind", kinds, "give every sample the same layout")
    if isinstance(first, Mapping):
        require_same("keys", [set(value) for value in values], "give every sample the same keys")
        return {
            key: collate([value[key] for value in values], indices, f"{path}[{key!r}]")
            for key in first
        }
    if kinds[0] == "tuple":
        require_same("length", [len(value) for value in values], "give every sample as many parts")
        parts = zip(*values, strict=True)
        stacked = [collate(part, indices, f"{path}[{at}]") for at, part in enumerate(parts)]
        return type(first)(*stacked) if hasattr(first, "_fields") else tuple(stacked)
    require_same(
        "shape",
        [tuple(np.shape(value)) for value in values],
        "batch samples of one shape together with build_dataloader(keys=...) or KeyBatchSampler",
    )
    if isinstance(first, torch.Tensor):
        return torch.stack([torch.as_tensor(value) for value in values])
    return to_tensor(np.array(values))


def _kind(value: Any) -> str:
    if isinstance(value, Mapping):
        return "dict"
    if isinstance(value, tuple):
        return "tuple"
    while isinstance(value, list) and value:
        value = value[0]
    numeric = isinstance(value, np.ndarray | torch.Tensor | Number | np.bool_ | np.datetime64)
    return "array" if numeric else "text or other object"
