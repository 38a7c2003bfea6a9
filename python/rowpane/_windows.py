"""Windows over series in Parquet files, and views of them."""

import hashlib
import itertools
import json
import math
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rowpane import _arguments, _core, _sorting, _statistics
from rowpane._arguments import Json, Names, PathLike, Paths
from rowpane._field import NULLS, Field, Nulls, dtype_name, offset_list
from rowpane._source import ParquetSource
from rowpane._terminal import ProgressBar, warn

_FILE = "__file__"
_LEFT_OUT = {
    "series_too_short": "series too short",
    "windows_with_nulls": "windows with nulls",
    "windows_cut_by_gaps": "windows cut by gaps",
}


class Windows(ParquetSource):
    """Windows cut from the series in Parquet files. docs/windows.md explains every option.

    `inputs` with `context`, and `targets` with `horizon`, are shorthand for `fields` at offsets
    `range(-context, 0)` and `range(horizon)`. Without `series`, all rows are one series.
    """

    _OPEN = staticmethod(_core.View.open_windows)

    def __init__(
        self,
        path: Paths,
        *,
        series: Names | None = None,
        time: str | None = None,
        inputs: Names | None = None,
        context: int | None = None,
        targets: Names | None = None,
        horizon: int | None = None,
        fields: Mapping[str, Field] | None = None,
        stride: int = 1,
        dtype: DTypeLike | None = None,
        nulls: Nulls = "keep",
        pad: Literal["constant", "edge"] | None = None,
        min_context: int | None = None,
        min_horizon: int | None = None,
        fill: Any = 0,
        max_gap: Any = None,
        vocabulary: Names | Mapping[str, Iterable[Any] | None] | None = None,
        explode: Names | None = None,
        memory: int | str = "1GiB",
        threads: int | None = None,
        cache_dir: PathLike | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        _arguments.choice("nulls", nulls, NULLS)
        if not isinstance(time, str | None):
            raise TypeError(f"time must be one column name, not {time!r}")
        if max_gap is not None and time is None:
            raise ValueError("max_gap measures steps in time, so it needs `time`")
        if pad is None and (min_context, min_horizon) != (None, None):
            raise ValueError('min_context and min_horizon need pad="constant" or "edge"')
        if dtype_name(dtype) == "object":
            raise ValueError("dtype=object belongs on a Field, not on the source")
        keys = _arguments.names("series", series)
        if len({*keys, time}) <= len(keys):
            raise ValueError(
                f"series and time must name different columns, not {keys} and {time!r}"
            )
        margins = {"min_context": min_context, "min_horizon": min_horizon}
        named = _fields(inputs, context, targets, horizon, fields)
        read = {name for _, field in named for name in _arguments.names("columns", field.columns)}
        spec: Json = {
            "series": keys,
            "time": time,
            "fields": [field._spec(name, nulls, fill) for name, field in named],
            "stride": _arguments.rows("stride", stride, 1),
            "dtype": dtype_name(dtype),
            "pad": _arguments.choice("pad", pad, (None, "constant", "edge")),
            "max_gap": None if max_gap is None else _arguments.gap(max_gap),
            "vocabulary": _vocabulary(vocabulary),
            "explode": list(dict.fromkeys(_arguments.names("explode", explode))),
        } | {
            name: _arguments.rows(name, rows, 0)
            for name, rows in margins.items()
            if rows is not None
        }
        self._open(
            {
                "location": _arguments.location(path, storage_options),
                "resources": _arguments.resources(memory, threads, cache_dir),
                "spec": spec,
            }
        )
        if unused := [name for name, _ in spec["vocabulary"] if name not in read]:
            warn(f"vocabulary names {unused}, which no field reads")
        self._warn_of_short_series("keep them")
        if gaps := self._summary["uncut_gaps"]:
            warn(
                f"{time!r} is regular but for {gaps:,} gaps. Offsets count rows, so windows will "
                "run across them. Pass max_gap to cut series there (a large one to allow it)"
            )

    def _warn_of_short_series(self, aim: str, margins: str = "min_context or min_horizon") -> None:
        if short := self._summary["series_too_short"]:
            cure = f"Lower {margins}" if self._recipe["spec"]["pad"] else "Pass `pad`"
            warn(
                f"{short:,} of {self._summary['series']:,} series are too short for a window and "
                f"are left out. {cure} to {aim}"
            )

    @cached_property
    def _summary(self) -> dict[str, Any]:
        return self.summary()

    def summary(self) -> dict[str, Any]:
        """Counts of files, rows, series and windows, and of what was left out and why."""
        return dict(json.loads(self._view.summary()))

    def __repr__(self) -> str:
        counts = self._summary
        gone = ", ".join(
            f"{counts[key]:,} {words}" for key, words in _LEFT_OUT.items() if counts[key]
        )
        text = f"{len(self):,} windows of {counts['series']:,} series; {self._describe()}"
        return f"<Windows: {text}{f'; left out: {gone}' if gone else ''}>"

    @property
    def _keys(self) -> list[str]:
        return list(self._recipe["spec"]["series"])

    def origin(self, indices: ArrayLike, offsets: int | Iterable[int] = 0) -> dict[str, Any]:
        """Each window's series keys, its times at `offsets`, and its anchor's `"position"`.

        A time outside the series is NaT or NaN; integer times then come as a masked array.
        """
        time = self._recipe["spec"]["time"]
        found = iter(
            self._view.origin(_arguments.indices(np.atleast_1d(indices)), offset_list(offsets))
        )
        origin = {name: next(found) for name in self._keys}
        if _FILE in origin:
            root = self._view.root()
            origin[_FILE] = [root + path for path in origin[_FILE]]
        # A column of the user's own that is called "position" keeps its name.
        origin["anchor_position" if "position" in (*origin, time) else "position"] = next(found)
        if time is not None:
            times, is_real = (
                found if isinstance(offsets, Iterable) else (part[:, 0] for part in found)
            )
            if times.dtype.kind in "fmM":
                times[~is_real] = np.nan if times.dtype.kind == "f" else "NaT"
            origin[time] = (
                times
                if times.dtype.kind in "fmM" or is_real.all()
                else np.ma.array(times, mask=~is_real)
            )
        return origin if np.ndim(indices) else {name: column[0] for name, column in origin.items()}

    @cached_property
    def vocabulary(self) -> dict[str, list[Any]]:
        """The values of each coded column, from code 1 up. It can be passed as `vocabulary=`."""
        return _plain_vocabulary(self._view.vocabularies(False, None))

    def fit_vocabulary(self) -> dict[str, list[Any]]:
        """Like `vocabulary`, but of the values in this view's own rows."""
        with ProgressBar("fitting the vocabulary") as bar:
            return _plain_vocabulary(self._view.vocabularies(True, bar))

    def between(self, start: Any = None, end: Any = None) -> Self:
        """The windows whose target rows lie in [start, end). Context may look further back."""
        return self._derive("between", start=_arguments.value(start), end=_arguments.value(end))

    def select(self, series: Iterable[Any]) -> Self:
        """The windows of these series. With several key columns, each key is a tuple."""
        if not self._keys:
            raise ValueError("select needs a source that was opened with `series`")
        if isinstance(series, str | bytes) or not isinstance(series, Iterable):
            raise TypeError(f"series must be a list of keys, not {series!r}")
        root = self._view.root()

        def part(name: str, given: Any) -> Json:
            if name == _FILE and isinstance(given, str | os.PathLike):
                shown = _core.redact(os.fspath(given))
                path = _arguments.location(shown, None)["paths"][0]
                given = path.removeprefix(root) if path.startswith(root) else shown
            return _arguments.value(given)

        def key(given: Any) -> Json:
            is_many = isinstance(given, tuple | list) or getattr(given, "ndim", 0) > 0
            parts = given if is_many else (given,)
            if len(parts) != len(self._keys):
                raise ValueError(f"a key needs one value for each of {self._keys}, not {given!r}")
            return [part(name, one) for name, one in zip(self._keys, parts, strict=True)]

        return self._derive("select", keys=[key(given) for given in series])

    def last(self) -> Self:
        """Each series' last window."""
        return self._derive("last")

    def split(
        self,
        *shares: float,
        by: Literal["time", "series"] = "time",
        seed: int = 0,
        last: int | Sequence[int] | None = None,
    ) -> tuple[Self, ...]:
        """Parts that share no target row.

        `shares` add up to 1, and go by rows (`by="time"`) or by a seeded hash of the key.
        `last=(1, 1)` instead holds out each series' last rows, after a first part with the rest.
        """
        _arguments.choice("by", by, ("time", "series"))
        edges: list[Any]
        if last is not None:
            if shares or by != "time":
                raise ValueError("split takes either shares and `by`, or `last`")
            counts = [_arguments.rows("last", count, 1) for count in np.atleast_1d(last).tolist()]
            step, edges = "tail", [None, *(sum(counts[part:]) for part in range(len(counts))), None]
        elif len(shares) < 2 or min(shares) <= 0 or not math.isclose(sum(shares), 1, abs_tol=1e-6):
            raise ValueError(
                "split needs two or more positive shares that add up to 1, as in split(0.8, 0.2), "
                f"not {shares}"
            )
        else:
            inner = [float(edge) for edge in itertools.accumulate(shares[:-1])]
            if by == "series":
                if not self._keys:
                    raise ValueError(
                        'split(by="series") needs a source that was opened with `series`'
                    )
                step, edges = "share", [0.0, *inner, 1.0]
            else:
                with ProgressBar("finding the cutoffs") as bar:
                    step, edges = "ticks", [None, *self._view.time_cutoffs(inner, bar), None]
        seed = _arguments.integer("seed", seed, -(2**63), 2**64 - 1) % 2**64
        parts = tuple(
            self._derive(step, start=start, end=end, seed=seed)
            for start, end in itertools.pairwise(edges)
        )
        if empty := [number for number, part in enumerate(parts) if not len(part)]:
            warn(f"parts {empty} of the split (counting from 0) hold no windows; make them larger")
        elif last is not None and self._recipe["spec"]["stride"] > 1:
            lost = max(part._summary["series_too_short"] for part in parts[1:])
            if lost > self._summary["series_too_short"]:
                warn(
                    f"{lost:,} series have no held-out window, since no anchor of the stride "
                    "fits their last rows. Split a source with stride=1 for validation"
                )
        return parts

    def forecast(self, future: Any = None) -> Self:
        """One window a series, anchored just past its last row, without the targets.

        Other fields at offsets from 0 on are read from `future`: a Parquet path, or a table.
        """
        if future is not None and not isinstance(future, str | os.PathLike | list | tuple):
            future = _keep_table(future, self._recipe["resources"]["cache_dir"])
        options = self._recipe["location"]["storage_options"]
        view = self._derive(
            "forecast", future=None if future is None else _arguments.location(future, options)
        )
        view._warn_of_short_series("forecast them too", margins="min_context")
        return view

    def statistics(self, by: Literal["series"] | None = None) -> dict[str, Any]:
        """The count, mean and std of the float fields' columns over this view's rows, as JSON."""
        _arguments.choice("by", by, (None, "series"))
        if not len(self):
            raise ValueError("this view holds no windows, so it has no statistics")
        with ProgressBar("measuring") as bar:
            keys, columns = self._view.statistics(by == "series", bar)
        return _statistics.to_json(keys if by else None, columns)

    def scaled(self, stats: Mapping[str, Any]) -> Self:
        """The same windows with float fields standardised. It replaces any earlier scaling."""
        view = self._derive("scaled", statistics=_statistics.from_json(stats, self._keys))
        if "series" in stats and (lacking := view._summary["series_without_statistics"]):
            warn(
                f"{lacking:,} series have no statistics of their own, and are scaled by the "
                "overall ones"
            )
        return view

    def unscale(self, field: str, values: Any, indices: Any) -> Any:
        """Undoes `scaled` on `values` (NumPy or torch), shaped like `field` at `indices`."""
        is_tensor = hasattr(values, "new_tensor")
        values = values if is_tensor else np.asarray(values)
        wanted = indices.cpu() if hasattr(indices, "cpu") else indices
        scale = self._view.scale_of(field, _arguments.indices(np.atleast_1d(wanted)))
        shape = tuple(values.shape) if np.ndim(wanted) else (1, *values.shape)
        samples, _, width = scale.shape
        # The axes at the end that hold one row's values: none for a single column.
        row_axes = next(
            (n for n in range(len(shape)) if math.prod(shape[len(shape) - n :]) == width), None
        )
        if shape[:1] != (samples,) or row_axes is None:
            raise ValueError(
                f"values of shape {shape} do not fit {samples} windows with {width} values a row "
                f"of {field!r}"
            )
        lengths = (samples, *[1] * (len(shape) - 1 - row_axes), *shape[len(shape) - row_axes :])
        mean, spread = (
            scale[:, part].reshape(lengths if np.ndim(wanted) else lengths[1:]) for part in (0, 1)
        )
        if is_tensor:
            values = (
                values
                if values.dtype.is_floating_point and values.element_size() >= 4
                else values.float()
            )
            return values * values.new_tensor(spread) + values.new_tensor(mean)
        return (values * spread + mean).astype(np.result_type(values.dtype, np.float32))


def _fields(
    inputs: Names | None,
    context: int | None,
    targets: Names | None,
    horizon: int | None,
    fields: Mapping[str, Field] | None,
) -> list[tuple[str, Field]]:
    found = []
    for name, columns, length, rows in [
        ("inputs", inputs, "context", context),
        ("targets", targets, "horizon", horizon),
    ]:
        if columns is not None and rows is not None:
            rows, is_target = _arguments.rows(length, rows, 1), name == "targets"
            found.append(
                (
                    name,
                    Field(columns, range(rows) if is_target else range(-rows, 0), target=is_target),
                )
            )
        elif columns is not None or rows is not None:
            raise ValueError(f"`{name}` and `{length}` go together; give both or neither")
    if not isinstance(fields, Mapping | None):
        raise TypeError(f"fields must be a dict from names to rowpane.Field, not {fields!r}")
    for name, field in (fields or {}).items():
        if not isinstance(name, str) or not isinstance(field, Field):
            raise TypeError(f"fields must map names to rowpane.Field, not {name!r} to {field!r}")
        found.append((name, field))
    if not found:
        raise ValueError("there is nothing to read: give `inputs` and `context`, or `fields`")
    return found


def _vocabulary(given: Names | Mapping[str, Iterable[Any] | None] | None) -> Json:
    if not isinstance(given, Mapping):
        return [(name, None) for name in _arguments.names("vocabulary", given)]

    def entries(name: str, values: Iterable[Any] | None) -> Json:
        if isinstance(values, str | bytes):
            raise TypeError(f"the vocabulary of {name!r} must be a list of values, not {values!r}")
        if isinstance(values, Mapping):
            raise TypeError(
                f"the vocabulary of {name!r} must be a list, not a dict: a value's code is its "
                "place in the list, counting from 1"
            )
        ordered = sorted(values) if isinstance(values, set | frozenset) else values
        return None if ordered is None else _arguments.values(ordered)

    return [(name, entries(name, values)) for name, values in given.items()]


def _plain_vocabulary(columns: dict[str, Any]) -> dict[str, list[Any]]:
    return {
        name: values if isinstance(values, list) else _arguments.values(values)
        for name, values in columns.items()
    }


def _keep_table(table: object, cache_dir: str) -> Path:
    """Writes a table to a file named by its content, so that workers can open it too."""
    folder = _sorting.writable(Path(cache_dir, "_tables"))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        fresh = Path(scratch, "table.parquet")
        _core.write_table(table, fresh)
        with fresh.open("rb") as file:
            kept = folder / f"{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}.parquet"
        # Replacing it would look like a change to whoever has it open, and a link never replaces.
        try:
            os.link(fresh, kept)
        except OSError:
            if not kept.exists():
                fresh.rename(kept)
    return kept
