"""An integration as a source. Only here are samples stacked."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from rowpane._index import _integers
from rowpane._protocol import Batch, Indices
from rowpane.contract._types import State

if TYPE_CHECKING:
    from rowpane.contract._integration import Integration

# Flat samples are cut into this many groups, so that a rank's share changes with the epoch.
_FLAT_GROUPS = 4096
# What a loader may ask of a source to keep within a budget, and which `Rows` can answer.
_BUDGET = ("group_bytes", "memory", "_whole_bytes", "_hold")


class IntegrationSource:
    """One state's samples, in the order of their ids. Element instances are left out."""

    def __init__(self, data: "Integration", state: State) -> None:
        self._data, self._state, self._subset = data, state, data._subset(state)
        response, rows = self._subset.response, self._subset.rows
        self.group_sizes: Indices
        if rows is not None:
            self.group_sizes = rows.group_sizes
        elif response.is_grouped:
            self.group_sizes = self._subset.index.group_sizes
        else:
            count = len(response.sample_ids_to_instance_mappings or self._subset)
            groups = max(1, min(count, _FLAT_GROUPS))
            self.group_sizes = np.diff(np.arange(groups + 1) * count // groups)
            # They share no read and fill no cache, so a loader may mix them all.
            self.group_bytes, self.memory = np.zeros(groups, np.int64), 1
        self._length = int(np.sum(self.group_sizes))

    def __getattr__(self, name: str) -> Any:
        if name in _BUDGET and self._subset.rows is not None:
            return getattr(self._subset.rows, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def fingerprint(self) -> str:
        return f"{self._state.name}:{self._subset.fingerprint}"

    def __len__(self) -> int:
        return self._length

    def ids(self, indices: ArrayLike) -> list[Any]:
        """The ids of the samples at `indices`, such as a batch's `"sample_index"`."""
        indices = _integers("indices", indices)
        if (outside := indices[(indices < 0) | (indices >= len(self))]).size:
            raise IndexError(f"index {outside[0]} is out of range for {len(self)} samples")
        return self._subset.ids_at(indices)

    def take(self, indices: ArrayLike, /) -> Batch:
        """The dicts `"inputs"`, `"targets"`, `"metadata"` and `"metadata_is_none"`."""
        ids = self.ids(indices)
        parts = self._data._cut(self._subset, ids)
        sample = self._data._sample(self._state, parts, ids, for_batch=True)
        return {
            "inputs": {name: _stacked(rows) for name, rows in sample.inputs.items()},
            "targets": {name: _stacked(rows) for name, rows in (sample.gt or {}).items()},
            "metadata": {name: _column(values) for name, values in sample.metadata.items()},
            "metadata_is_none": {
                name: np.array(flags, bool) for name, flags in sample.metadata_is_none.items()
            },
            "sample_index": np.array(indices, np.int64),
        }

    def __repr__(self) -> str:
        return f"<source of {len(self):,} {self._state.name} samples>"


def _stacked(rows: list[Any]) -> Any:
    """Ragged rows stay a list. Either way they are copies: an encoder may hand out its cache."""
    if len({row.shape for row in rows}) != 1:
        return [np.array(row, order="C") for row in rows]
    return np.ascontiguousarray(np.stack(rows))


def _column(values: list[Any]) -> Any:
    """Text stays a list, and so do ints that no array holds exactly."""
    if any(isinstance(value, str) for value in values):
        return values
    array = np.array(values)
    return array if array.dtype.kind in "bif" and array.tolist() == values else values
