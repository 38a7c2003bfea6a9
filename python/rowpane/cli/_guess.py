"""Guessing which columns are the series, the time and the values, from names and some rows."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowpane._arguments import Json
from rowpane._errors import DataError
from rowpane._protocol import Indices
from rowpane._rows import Rows

FILE = "__file__"
_TIME_WORDS = "timestamp datetime time date ds ts t step timestep frame tick hour day week period"
_SERIES_WORDS = """series episode trajectory session sequence user customer patient subject store
    shop item sku product symbol ticker asset sensor device machine station meter vehicle site
    entity id key s"""
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d.*)?)?")
_BLOCKS, _BLOCK_ROWS, _FEW_ROWS = 8, 8192, 64
_MOST_CANDIDATES, _MOST_KEY_BYTES = 8, 256
# The share of rows that may repeat a time in their series before a key counts as too coarse.
_FEW_TIES = 0.01


def _hint(name: str, words: str) -> int:
    """The place in `words` of the first one that `name` holds, or a greater number."""
    own = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    # A single letter means something only as the whole name.
    known = [word for word in words.split() if len(word) > 1 or word == name]
    return next((place for place, word in enumerate(known) if word in own), len(words))


def _is_hinted(name: str, words: str) -> bool:
    return _hint(name, words) < len(words)


def _is(column: Json, *kinds: str) -> bool:
    return not column["problem"] and column["dtype"].startswith(kinds)


def _codes(*columns: Any) -> Indices:
    """Numbers from 0 that order the rows as these columns do."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own = np.unique(column, return_inverse=True)[1]
        codes = np.unique(codes * len(own) + own, return_inverse=True)[1]
    return codes


class Guesser:
    """Looks at all rows of a small table, and at evenly spread blocks of a large one."""

    def __init__(self, paths: Sequence[str], storage_options: Json, layout: Json) -> None:
        self._paths, self._storage_options = paths, storage_options
        self._columns = {column["name"]: column for column in layout["columns"]}
        self._files, rows = layout["files"], layout["rows"]
        self._all_rows = rows
        self._is_whole = rows <= _BLOCKS * _BLOCK_ROWS
        starts = np.linspace(0, rows - _BLOCK_ROWS, _BLOCKS, dtype=np.int64)
        blocks = np.add.outer(starts, np.arange(_BLOCK_ROWS)).ravel()
        self._rows = np.arange(rows) if self._is_whole else blocks

    def _read(self, names: Sequence[str], rows: Indices) -> dict[str, Any]:
        """Those of the columns that can be read. A guess is no reason to fail."""
        if not names or not len(rows):
            return {}
        keys = {name: str(number) for number, name in enumerate(names)}
        try:
            options = self._storage_options
            batch = Rows(self._paths, columns=keys, nulls="mask", storage_options=options).take(
                rows
            )
        except DataError:
            singly = (self._read([name], rows) for name in names if len(names) > 1)
            return {name: values for found in singly for name, values in found.items()}
        return {name: batch[key] for name, key in keys.items()}

    def _sample(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        return {
            name: np.array([it or "" for it in values], object)
            if isinstance(values, list)
            else values
            for name, values in self._read(names, self._rows).items()
        }

    def _flat(self, *kinds: str) -> list[str]:
        """The columns of these kinds that all files have, and whose values are small."""
        return [
            name
            for name, column in self._columns.items()
            if _is(column, *kinds) and not column["lists"] and not column["absent_from_files"]
            if column["decoded_bytes"] <= _MOST_KEY_BYTES * max(self._all_rows, _BLOCK_ROWS)
        ]

    def time(self, taken: Sequence[str]) -> str | None:
        """A column of dates or timestamps, or else one of numbers with a telling name."""
        texts = self._read(self._flat("text"), self._rows[:_FEW_ROWS])
        dates = self._flat("datetime") + [
            name
            for name, values in texts.items()
            if all(_ISO_DATE.fullmatch(it or "") for it in values)
        ]
        numbers = self._flat("int", "uint", "float", "timedelta")
        names = dates + [name for name in numbers if _is_hinted(name, _TIME_WORDS)]
        sample = self._sample(
            [name for name in names if name not in taken and not self._columns[name]["null_rows"]]
        )

        def rank(name: str) -> tuple[bool, bool, bool, int, int]:
            values = sample[name]
            distinct = len(np.unique(values))
            # Time mostly runs one way, and a measured duration does not.
            turns = min((values[1:] > values[:-1]).sum(), (values[1:] < values[:-1]).sum())
            is_erratic, hint = turns > len(values) / 4, _hint(name, _TIME_WORDS)
            return distinct == 1, name not in dates, is_erratic, hint, -distinct

        return min(sample, key=rank, default=None)

    def series(self, time: str | None) -> list[str]:
        """The plainest key under which no time repeats."""
        names = [name for name in self._flat("int", "uint", "text") if name != time]
        names = sorted(names, key=lambda name: _hint(name, _SERIES_WORDS))[: 4 * _MOST_CANDIDATES]
        sample = self._sample([*names, *[FILE] * (self._files > 1), *([time] if time else [])])
        times = _codes(sample.pop(time)) if time in sample else None
        rows, keys = len(self._rows), {name: _codes(values) for name, values in sample.items()}
        # Some blocks of wide time-major data may meet each series only once.
        is_glimpse = not self._is_whole and times is not None and times.max() < rows / 2
        hinted = {name for name in keys if _is_hinted(name, _SERIES_WORDS)}
        keys = {
            name: codes
            for name, codes in keys.items()
            if 0 < codes.max() < (rows if is_glimpse and name in hinted else rows / 2)
        }
        in_runs = {
            name for name, codes in keys.items() if np.count_nonzero(np.diff(codes)) == codes.max()
        }
        if times is None:
            return [name for name in keys if name in hinted & in_runs][:1]

        def ties(key: Sequence[str]) -> float:
            return 1 - float(_codes(*(keys[name] for name in key), times).max() + 1) / rows

        def rank(key: Sequence[str]) -> tuple[int, int, int, int]:
            own = set(key)
            return len(own - hinted - in_runs), len(key), len(own - hinted), len(own - in_runs)

        if ties([]) <= _FEW_TIES:
            # Time alone tells the rows apart, so only a name can speak for a key.
            return [name for name in keys if name in hinted][:1]
        best = sorted(keys, key=lambda name: rank([name]))[:_MOST_CANDIDATES]
        pairs = itertools.combinations([name for name in self._columns if name in best], 2)
        for key in sorted([*([name] for name in best), *map(list, pairs)], key=rank):
            if ties(key) <= _FEW_TIES:
                return key
        return [name for name in keys if name in hinted][:1]

    def _widths(self, names: Sequence[str]) -> dict[str, set[int]]:
        """The lengths that were seen in those of the columns that are plain lists."""
        lists = [name for name in names if len(self._columns.get(name, {}).get("lists", [])) == 1]
        found = self._read(lists, self._rows[:: max(1, len(self._rows) // _FEW_ROWS)])
        return {name: {len(it) for it in rows if it is not None} for name, rows in found.items()}

    def ragged(self, names: Sequence[str]) -> list[str]:
        return [name for name, widths in self._widths(names).items() if len(widths) > 1]

    def inputs(self, taken: Sequence[str]) -> tuple[list[str], list[str]]:
        """The columns to feed, all of one kind, and the list among them to explode, if any."""
        free = {name: column for name, column in self._columns.items() if name not in taken}
        widths = self._widths(
            [name for name, it in free.items() if _is(it, "int", "uint", "float")]
        )
        vectors = [name for name, seen in widths.items() if len(seen) == 1 and any(seen)]

        def of_kind(*kinds: str) -> list[str]:
            return [
                name
                for name, column in free.items()
                if _is(column, *kinds) and (name in vectors or not column["lists"])
                if not name.startswith("__index_level_")
            ]

        if floats := of_kind("float"):
            return floats, []
        exploded = [name for name, seen in widths.items() if any(seen)][:1]
        return exploded or of_kind("int", "uint", "bool") or of_kind("text"), exploded
