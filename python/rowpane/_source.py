"""What all built-in sources share: a view in the core, and the recipe that makes it again."""

import json
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rowpane import _arguments, _core, _sorting
from rowpane._arguments import Json
from rowpane._errors import DataError, Unsorted
from rowpane._protocol import Batch, Hold, Indices, Pending, Source, part_of
from rowpane._terminal import ProgressBar, warn


class BuiltinSource(ABC):
    """Samples that are read through rowpane's cache. Subclasses give `take` and `_view`."""

    _view: _core.View
    _recipe: Json

    @abstractmethod
    def take(self, indices: ArrayLike) -> Batch:
        """The samples at `indices`, in that order, with those indices as `"sample_index"`."""

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, index: int) -> Batch:
        """One sample, without the batch axis. A negative index counts from the end."""
        return one_sample(self, index)

    def map(self, function: Callable[[Batch], Batch]) -> "MappedSource":
        """A source whose batches pass through `function`."""
        return MappedSource(self, function)

    @cached_property
    def _groups(self) -> tuple[Indices, Indices, int]:
        sizes, each, whole = self._view.groups()
        sizes.flags.writeable = each.flags.writeable = False
        return sizes, each, whole

    @property
    def group_sizes(self) -> Indices:
        """Group g holds the next `group_sizes[g]` indices."""
        return self._groups[0]

    @property
    def group_bytes(self) -> Indices:
        """About how much cache each group takes."""
        return self._groups[1]

    @property
    def _whole_bytes(self) -> int:
        return self._groups[2]

    @property
    def memory(self) -> int:
        """The cache's budget in bytes, which all views of one source share."""
        return int(self._recipe["resources"]["memory"])

    @property
    def threads(self) -> int:
        return int(self._recipe["resources"]["threads"] or _core.default_threads())

    @cached_property
    def fingerprint(self) -> str:
        """Stands for the data and the settings. A copy of the folder has the same one."""
        return self._view.fingerprint()

    @property
    def counters(self) -> dict[str, int]:
        """What this source and its views have read since opening, and what they hold."""
        return self._view.counters()

    @cached_property
    def paths(self) -> list[str]:
        """The files, in the order in which they are read."""
        return [name for name, _ in self._view.files()]

    def prefetch(self, indices: ArrayLike) -> None:
        """Starts decoding what these samples need. It replaces the hint before it."""
        self._hint = self._view.prefetch(_arguments.indices(indices))

    def _hold(self, starts: Indices, stops: Indices) -> Hold:
        return self._view.hold(starts, stops)


class ParquetSource(BuiltinSource):
    """A source whose batches are made without Python. It pickles as its recipe."""

    _OPEN: Callable[[str, ProgressBar], _core.View]
    # The steps from the whole source to this view.
    _steps: tuple[Json, ...]

    def _open(self, recipe: Json, steps: tuple[Json, ...] = ()) -> None:
        self._recipe, self._steps = recipe, steps
        self._view = self._sorting_if_needed(lambda bar: self._OPEN(json.dumps(recipe), bar))
        # A copy that is unpickled has been warned about already.
        if "only" not in recipe["location"] and (blank := self._view.blank_files()):
            others = f" and {len(blank) - 1:,} more files hold" if blank[1:] else " holds"
            warn(
                f"{blank[0]}{others} 0 bytes, which counts as no rows. If a write or a copy "
                "failed, data is missing"
            )
        for step in steps:
            self._view = self._apply(step)

    def _sorting_if_needed(self, work: Callable[[ProgressBar], _core.View]) -> _core.View:
        resources, sorted_into = self._recipe["resources"], None
        while True:
            try:
                with ProgressBar("scanning") as bar:
                    return work(bar)
            except Unsorted as unsorted:
                job: _core.SortJob = unsorted.args[0]
            folder = str(_sorting.writable(resources["cache_dir"]))
            if folder != resources["cache_dir"]:
                resources["cache_dir"] = folder
            elif job.path == sorted_into:
                raise DataError(
                    f"{job.path} changed as soon as it was written; choose another cache_dir"
                )
            else:
                _sorting.run(job, self.memory, self.threads)
                sorted_into = job.path

    def _apply(self, step: Json) -> _core.View:
        def apply(bar: ProgressBar) -> _core.View:
            # A forecast may have to sort its future table, so it is told where, as things stand.
            return self._view.apply(
                json.dumps(step | {"cache_dir": self._recipe["resources"]["cache_dir"]}), bar
            )

        return self._sorting_if_needed(apply)

    def _derive(self, step: str, **settings: Json) -> Self:
        view = object.__new__(type(self))
        view._recipe, view._steps = self._recipe, (*self._steps, {"step": step, **settings})
        view._view = self._apply(view._steps[-1])
        return view

    def take(self, indices: ArrayLike) -> Batch:
        return self._submit(_arguments.indices(indices)).result()

    def _submit(self, indices: Indices) -> Pending:
        return self._view.submit(indices)

    @property
    def _sample_bytes(self) -> int:
        return self._view.sample_bytes()

    def _describe(self) -> str:
        shapes = (f"{name}: {dtype}{shape or ''}" for name, shape, dtype in self._view.shapes())
        return ", ".join(shapes)

    def _pinned_location(self) -> Json:
        """The files as they were opened. Any that have arrived since would change every index."""
        return self._recipe["location"] | {"only": self.paths, "etags": self._view.etags()}

    def __getstate__(self) -> dict[str, Any]:
        recipe = self._recipe | {"location": self._pinned_location()}
        return {"recipe": recipe, "steps": self._steps, "fingerprint": self.fingerprint}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._open(state["recipe"], state["steps"])
        if self.fingerprint != state["fingerprint"]:
            raise DataError(
                f"{self.paths[0]} or a file beside it changed after this source was opened. Open "
                "the data again"
            )


class MappedSource(BuiltinSource):
    """A source whose batches pass through a function. It pickles if the function does."""

    def __init__(self, source: BuiltinSource, function: Callable[[Batch], Batch]) -> None:
        self._source, self._function = source, mappable(function)
        self._view, self._recipe = source._view, source._recipe

    def take(self, indices: ArrayLike) -> Batch:
        wanted = _arguments.indices(indices)
        return passed_through(self._function, self._source.take(wanted), wanted)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source, self._function)

    def __repr__(self) -> str:
        return f"{self._source!r}.map({getattr(self._function, '__name__', '...')})"


def mappable(function: Callable[[Batch], Batch]) -> Callable[[Batch], Batch]:
    if not callable(function):
        raise TypeError(f"map needs a function from a batch to a batch, not {function!r}")
    return function


def passed_through(function: Callable[[Batch], Batch], batch: Batch, indices: Indices) -> Batch:
    batch = function(batch)
    if not isinstance(batch, dict):
        raise TypeError(f"the function given to map must return a dict, not {type(batch).__name__}")
    if "sample_index" not in batch:
        return batch | {"sample_index": indices.copy()}
    if not np.array_equal(batch["sample_index"], indices):
        raise ValueError("the function given to map must keep a batch's samples, and their order")
    return batch


def one_sample(source: Source, index: int) -> Batch:
    index = operator.index(index)
    if not -len(source) <= index < len(source):
        raise IndexError(f"index {index} is out of range for {len(source)} samples")
    return part_of(source.take(_arguments.indices([index % len(source)])), 0)
