"""Samples into a batch."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Number
from typing import Any

import numpy as np
import torch

from rowpane._errors import DataError
from rowpane.torch._tensors import to_tensor

_NUMERIC = (np.ndarray, torch.Tensor, Number, np.bool_, np.datetime64)
_OTHER, _EMPTY = "text or other object", "empty list"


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
    if "array" not in kinds and (_OTHER in kinds or _EMPTY in kinds):
        return list(values)
    kinds = ["array" if kind == _EMPTY else kind for kind in kinds]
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
        [_shape(value, index, path) for value, index in zip(values, indices, strict=True)],
        "batch samples of one shape together with build_dataloader(keys=...) or KeyBatchSampler",
    )
    return _stack(values)


def _first_leaf(value: Any) -> Any:
    while isinstance(value, list) and value:
        value = value[0]
    return value


def _kind(value: Any) -> str:
    if isinstance(value, Mapping):
        return "dict"
    if isinstance(value, tuple):
        return "tuple"
    if isinstance(leaf := _first_leaf(value), list):
        return _EMPTY
    return "array" if isinstance(leaf, _NUMERIC) else _OTHER


def _shape(value: Any, index: int, path: str) -> tuple[int, ...]:
    try:
        return tuple(np.shape(value))
    except ValueError:
        raise DataError(
            f"{path} at index {index} is a list whose parts differ in shape; give a tuple or a "
            "dict to have each part stacked by itself, or pass a collate_fn"
        ) from None


def _stack(values: Sequence[Any]) -> Any:
    if isinstance(values[0], torch.Tensor):
        return torch.stack([torch.as_tensor(value) for value in values])
    array, first = np.array(values), np.asarray(_first_leaf(values[0]))
    # NumPy's common type would turn numbers beside text into text, and round 64-bit hashes.
    if array.dtype.kind in "US" and first.dtype.kind not in "US":
        return list(values)
    if array.dtype.kind == "f" and first.dtype.kind in "iu":
        exact = np.array(values, dtype=object)
        if all(isinstance(number, Integral) for number in exact.flat):
            array = exact.astype(np.uint64) if (array >= 0).all() else exact
    return to_tensor(array)
