"""Running, checking and timing an epoch of windows."""

import math
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import rowpane
from peers import Batch
from workloads import BATCH


def first_epoch(
    folder: Path, options: Mapping[str, Any], batch_size: int = BATCH, statistics: Any = None
) -> Iterator[Batch]:
    """Opens the data with an empty `cache_dir`, so that no earlier scan helps."""
    with tempfile.TemporaryDirectory() as cache_dir:
        windows = rowpane.Windows(folder, **options, cache_dir=cache_dir)
        windows = windows.scaled(statistics) if statistics else windows
        yield from rowpane.Loader(windows, batch_size, shuffle=True)


def seconds(batches: Iterable[Batch], samples: int, patience: float = math.inf) -> float:
    """The time of an epoch of `samples`.

    It is broken off `patience` seconds after its first batch, and the rest is reckoned at the pace
    since then.
    """
    start = time.perf_counter()
    with closing(it for it in batches) as rest:
        samples -= len(next(rest)["inputs"])
        first, done = time.perf_counter(), 0
        for batch in rest:
            done += len(batch["inputs"])
            if (taken := time.perf_counter() - first) > patience:
                return first - start + taken * samples / done
    assert done == samples
    return time.perf_counter() - start


def assert_same(
    windows: rowpane.Windows, unshuffled: Iterable[Batch], tolerance: float = 0
) -> None:
    """Holds a peer's first batches against rowpane's."""
    first = 0
    for theirs in islice(unshuffled, 12):
        ours = windows.take(first + np.arange(len(theirs["inputs"])))
        first += len(ours.pop("sample_index"))
        assert ours.keys() == theirs.keys()
        for name, values in ours.items():
            other = np.asarray(theirs[name])
            np.testing.assert_allclose(other, values, rtol=0, atol=tolerance, strict=True)
    assert first
