"""Single rows of Parquet files, by index or by id."""

import json
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from rowpane import _arguments, _core
from rowpane._arguments import Names, Paths
from rowpane._errors import DataError
from rowpane._index import GroupIndex, Ids
from rowpane._protocol import Batch, Indices, Pending
from rowpane._source import ParquetSource


class Rows(ParquetSource):
    """The rows of Parquet files, with one batch key a column.

    `columns` defaults to all, and may be a dict from column to batch key. Text, bytes and lists
    without a fixed size come as Python lists, with None for null. With `id`, rows can be had by id.
    """

    _OPEN = staticmethod(_core.View.open_rows)

    def __init__(
        self,
        path: Paths,
        *,
        columns: Names | Mapping[str, str] | None = None,
        id: str | None = None,
        nulls: Literal["keep", "error", "mask"] = "keep",
        memory: int | str = "1GiB",
        threads: int | None = None,
        cache_dir: _arguments.PathLike | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(id, str | None):
            raise TypeError(f"id must be a column name, not {id!r}")
        stored = _arguments.names(
            "columns", list(columns) if isinstance(columns, Mapping) else columns
        )
        keys = (
            _arguments.names("columns", list(columns.values()))
            if isinstance(columns, Mapping)
            else stored
        )
        if columns is not None and not stored:
            raise ValueError("columns is empty; name at least one, or pass None for all")
        self._open(
            {
                "location": _arguments.location(path, storage_options),
                "resources": _arguments.resources(memory, threads, cache_dir),
                "columns": None if columns is None else list(zip(keys, stored, strict=True)),
                "nulls": _arguments.choice("nulls", nulls, ("keep", "error", "mask")),
                "id": id,
            }
        )
        if id is not None:
            # A repeated id should fail now, and forked workers should inherit the index.
            _ = self.index

    @cached_property
    def index(self) -> GroupIndex:
        """The ids, with one group a file."""
        if self._recipe["id"] is None:
            raise ValueError("these rows have no ids; open them with id=<column>")
        location = json.dumps(self._pinned_location())
        threads = self._recipe["resources"]["threads"]
        index = GroupIndex._wrap(
            _core.Index.from_parquet(location, self._recipe["id"], True, threads)
        )
        if len(index) != len(self) or index.paths != self.paths:
            raise DataError(
                f"{self.paths[0]} or a file beside it changed after it was opened. Open the data "
                "again"
            )
        return index

    def _submit(self, indices: Indices) -> Pending:
        # The contract's check listens for this, since it cannot see the core open files.
        sys.audit("rowpane.read", self, indices)
        return super()._submit(indices)

    def get(self, ids: Ids) -> Batch:
        """The rows with these ids, in that order."""
        return self.take(self.index.indices_of(ids))

    def paths_of(self, indices: ArrayLike) -> list[str]:
        """The files that these rows lie in, each once."""
        ends = np.cumsum([rows for _, rows in self._view.files()])
        wanted = _arguments.indices_below(indices, len(self))
        files = np.unique(np.searchsorted(ends, wanted, side="right"))
        return [self.paths[file] for file in files]

    def __repr__(self) -> str:
        return f"<Rows: {len(self):,} rows in {len(self.paths):,} files; {self._describe()}>"
