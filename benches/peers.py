"""What people write with NumPy and pyarrow when they have no loader.

Both peers shuffle the files, and the windows inside each. So they mix one file at a time, and they
rely on no series running from one file into the next.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from workloads import BATCH, CONTEXT, HORIZON

Batch = dict[str, Any]


def window_starts(series: NDArray[Any], length: int, stride: int) -> NDArray[np.int64]:
    """The first row of every window that lies inside one series."""
    firsts = np.append(0, np.flatnonzero(series[1:] != series[:-1]) + 1)
    counts = np.maximum(0, (np.diff(firsts, append=len(series)) - length) // stride + 1)
    before = np.cumsum(counts) - counts
    return np.repeat(firsts - before * stride, counts) + np.arange(counts.sum()) * stride


def read_rows(
    path: str, columns: Sequence[str], filesystem: Any = None
) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """A file's series keys, and its values row by row."""
    table = pq.ParquetFile(path, filesystem=filesystem, pre_buffer=filesystem is not None).read(
        ["series", *columns]
    )
    values = np.stack([table[name].to_numpy() for name in columns], axis=1, dtype=np.float32)
    return table["series"].to_numpy(), values


def read_ahead(load: Callable[[Any], Any], parts: Sequence[Any]) -> Iterator[Any]:
    """Loads each part on a thread while the one before it is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(load, parts[0])
        for part in parts[1:]:
            current, coming = coming.result(), pool.submit(load, part)
            yield current
        yield coming.result()


def hand_tuned(
    paths: Sequence[str],
    columns: Sequence[str],
    *,
    stride: int = 1,
    context: int = CONTEXT,
    horizon: int = HORIZON,
    batch_size: int = BATCH,
    shuffle: bool = True,
    filesystem: Any = None,
    scale: tuple[NDArray[np.float32], NDArray[np.float32]] | None = None,
) -> Iterator[Batch]:
    """pyarrow reads the next file on a thread, and NumPy gathers each batch in one indexing.

    With `scale`, a mean and a std, each file is standardised and masked as it is read.
    """
    rng = np.random.default_rng(0)

    def load(path: str) -> tuple[NDArray[np.int64], dict[str, NDArray[Any]]]:
        series, values = read_rows(path, columns, filesystem)
        layers: dict[str, NDArray[Any]] = {"": values}
        if scale is not None:
            values -= scale[0]
            values /= scale[1]
            nulls = np.isnan(values)
            values[nulls], layers["_mask"] = 0, ~nulls
        views = {}
        for suffix, rows in layers.items():
            target = np.ascontiguousarray(rows[context:, :1])
            views["inputs" + suffix] = sliding_window_view(rows, (context, len(columns)))[:, 0]
            views["targets" + suffix] = sliding_window_view(target, (horizon, 1))[:, 0]
        starts = window_starts(series, context + horizon, stride)
        if shuffle:
            rng.shuffle(starts)
        return starts, views

    order = rng.permutation(len(paths)) if shuffle else range(len(paths))
    for starts, views in read_ahead(load, [paths[at] for at in order]):
        for first in range(0, len(starts), batch_size):
            chosen = starts[first : first + batch_size]
            yield {name: view[chosen] for name, view in views.items()}


def per_item(
    paths: Sequence[str], columns: Sequence[str], *, stride: int = 1, shuffle: bool = True
) -> Iterator[Batch]:
    """A torch `Dataset` over one cached file, with the default collate function and no workers."""
    import torch

    class Windows(torch.utils.data.Dataset[Batch]):
        def __init__(self, path: str) -> None:
            series, values = read_rows(path, columns)
            self.values = torch.from_numpy(values)
            self.anchors = (window_starts(series, CONTEXT + HORIZON, stride) + CONTEXT).tolist()

        def __len__(self) -> int:
            return len(self.anchors)

        def __getitem__(self, index: int) -> Batch:
            anchor = self.anchors[index]
            return {
                "inputs": self.values[anchor - CONTEXT : anchor],
                "targets": self.values[anchor : anchor + HORIZON, :1],
            }

    for at in np.random.default_rng(0).permutation(len(paths)) if shuffle else range(len(paths)):
        yield from torch.utils.data.DataLoader(Windows(paths[at]), BATCH, shuffle=shuffle)
