"""What a loader asks of a source."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Batch: TypeAlias = dict[str, Any]
Indices: TypeAlias = NDArray[np.int64]


class Source(Protocol):
    """Groups of samples, and a way to fetch them by index.

    A source may also offer `group_bytes`, `memory`, `fingerprint` and `prefetch(indices)`.
    """

    @property
    def group_sizes(self) -> Sequence[int] | Indices:
        """Group g holds the next `group_sizes[g]` indices."""

    def __len__(self) -> int: ...

    def take(self, indices: Indices, /) -> Batch:
        """The samples at `indices`, in that order."""


class Pending(Protocol):
    """A batch in the making."""

    def result(self) -> Batch:
        """Waits for the batch, or raises what went wrong. Ctrl-C interrupts it."""

    def is_ready(self) -> bool:
        """True only if `result` will neither wait nor fail."""

    def cancel(self) -> object:
        """Gives the batch up, without waiting."""


class Hold(Protocol):
    """Keeps rows in the cache until it is released or dropped. The budget still wins."""

    def release(self) -> None: ...


@runtime_checkable
class CachedSource(Protocol):
    """A source that reads through rowpane's cache: a built-in one, mapped or not."""

    @property
    def _whole_bytes(self) -> int:
        """Cache needed for all samples at once. `group_bytes` counts shared rows twice."""

    def _hold(self, starts: Indices, stops: Indices) -> Hold:
        """Starts decoding the rows of these index ranges in the background."""


@runtime_checkable
class NativeSource(Protocol):
    """A source whose batches are made without running Python."""

    @property
    def threads(self) -> int:
        """How many batches it makes at once."""

    @property
    def _sample_bytes(self) -> int:
        """About how much of a batch one sample takes."""

    def _submit(self, indices: Indices) -> Pending:
        """Starts `take(indices)` on the pool, and returns at once."""


def part_of(batch: Batch, which: int) -> Batch:
    """One sample of a batch, without a copy."""

    def part(values: Any) -> Any:
        if isinstance(values, Mapping):
            return {key: part(inner) for key, inner in values.items()}
        # What a user's function added for the whole batch is kept as it is.
        is_per_sample = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
        return values[which] if is_per_sample else values

    return {key: part(values) for key, values in batch.items()}


def parts_of(batch: Batch, size: int, count: int) -> list[Batch]:
    """A built-in source's batch as `count` batches of `size`, without a copy."""
    parts: list[Batch] = [{} for _ in range(count)]
    cuts = [slice(at, at + size) for at in range(0, size * count, size)]
    for key, values in batch.items():
        pieces = (
            parts_of(values, size, count)
            if isinstance(values, dict)
            else map(values.__getitem__, cuts)
        )
        for part, piece in zip(parts, pieces, strict=True):
            part[key] = piece
    return parts
