"""One array of a batch: some columns at some offsets."""

from collections.abc import Iterable, Sized
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from rowpane import _arguments
from rowpane._arguments import MOST_ROWS, Json, Names

Nulls: TypeAlias = Literal["keep", "error", "skip", "mask"]
NULLS = ("keep", "error", "skip", "mask")
MOST_OFFSETS = 2**24


@dataclass(frozen=True)
class Field:
    """Some columns at some offsets from the anchor. Offset 0 is the first row of the horizon.

    A str `columns` has no column axis, and an int `offsets` has no time axis. `dtype=object` gives
    text, bytes and ragged lists as Python lists. `nulls` and `fill` default to the source's.
    """

    columns: Names
    offsets: int | Iterable[int] = 0
    _: KW_ONLY
    dtype: DTypeLike | None = None
    target: bool = False
    nulls: Nulls | None = None
    fill: Any = None

    def __post_init__(self) -> None:
        columns = _arguments.names("columns", self.columns)
        if not columns:
            raise ValueError("a field needs at least one column")
        if not isinstance(self.columns, str):
            object.__setattr__(self, "columns", columns)
        offsets = offset_list(self.offsets)
        if isinstance(self.offsets, Iterable) and not isinstance(self.offsets, range):
            object.__setattr__(self, "offsets", offsets)
        _arguments.choice("nulls", self.nulls, (None, *NULLS))
        if dtype_name(self.dtype) == "object" and len(columns) > 1:
            raise ValueError(f"a field with dtype=object takes one column, not {columns}")

    def _spec(self, name: str, nulls: Nulls, fill: Any) -> Json:
        dtype = dtype_name(self.dtype)
        return {
            "name": name,
            "columns": _arguments.names("columns", self.columns),
            "has_column_axis": not isinstance(self.columns, str),
            "offsets": offset_list(self.offsets),
            "has_time_axis": isinstance(self.offsets, Iterable),
            "dtype": None if dtype == "object" else dtype,
            "as_objects": dtype == "object",
            "is_target": bool(self.target),
            "nulls": self.nulls or nulls,
            "fill": _arguments.value(fill if self.fill is None else self.fill),
        }


def offset_list(offsets: int | Iterable[int]) -> list[int]:
    if isinstance(offsets, Sized) and len(offsets) > MOST_OFFSETS:
        raise ValueError(f"a field takes at most {MOST_OFFSETS} offsets, not {len(offsets)}")
    each = offsets if isinstance(offsets, Iterable) else [offsets]
    found = [_arguments.rows("an offset", offset, -MOST_ROWS) for offset in each]
    if not found:
        raise ValueError("offsets is empty; give at least one")
    return found


def dtype_name(dtype: DTypeLike | None) -> str | None:
    """NumPy's name for a dtype of NumPy's or of torch's."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype == "bfloat16":
        raise TypeError("NumPy has no bfloat16; read float32, and cast the tensors in your loop")
    return None if dtype is None else np.dtype(dtype).name
