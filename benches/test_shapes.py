"""Variations on the Windows workload, each beside the hand-tuned peer adapted to it."""

import numpy as np
import pytest

import peers
import rowpane
import workloads
from epochs import assert_same, first_epoch, seconds

# The data, and what differs from the Windows workload's settings.
SHAPES = {
    "zstd files from polars": (workloads.ZSTD, {}),
    "one row group of 16 million rows": (workloads.ONE_ROW_GROUP, {}),
    "one series a file": (workloads.LONG_SERIES, {}),
    "200 columns": (workloads.WIDE, {}),
    "5,000 small files": (workloads.SMALL_FILES, {}),
    "a million short series": (workloads.SHORT_SERIES, {"context": 8, "horizon": 4}),
    "float64 cast to float32": (workloads.DOUBLES, {"dtype": "float32"}),
    "batches of 32": (workloads.WINDOWS, {"batch_size": 32}),
    "masks and scaling": (workloads.NULLS, {"nulls": "mask"}),
}


@pytest.mark.parametrize("density", ["dense", "sparse"])
@pytest.mark.parametrize("shape", SHAPES)
def test_shape(compare, shape, density):
    walks, changes = SHAPES[shape]
    folder, options = walks.folder(), walks.options(**changes)
    options["stride"] = 1 if density == "dense" else options["context"] + options["horizon"]
    batch_size = options.pop("batch_size", workloads.BATCH)
    windows, statistics, scale = rowpane.Windows(folder, **options), None, None
    if "nulls" in options:
        statistics = windows.statistics()
        windows = windows.scaled(statistics)
        scale = tuple(
            np.float32([statistics["columns"][name][figure] for name in walks.columns])
            for figure in ("mean", "std")
        )

    def peer(shuffle=True):
        return peers.hand_tuned(
            workloads.files(folder),
            walks.columns,
            **{name: options[name] for name in ("stride", "context", "horizon")},
            batch_size=batch_size,
            shuffle=shuffle,
            scale=scale,
        )

    if density == "sparse":
        assert_same(windows, peer(shuffle=False), tolerance=1e-5 if scale else 0)
    count = len(windows)
    del windows
    # rowpane decodes a whole wave ahead at its start, so its pace takes longer to show.
    compare(
        f"Other shapes: {shape}, {density}",
        {
            "rowpane": lambda: seconds(
                first_epoch(folder, options, batch_size, statistics), count, patience=3
            ),
            "hand-tuned": lambda: seconds(peer(), count, patience=1.5),
        },
        units=count,
        unit="windows",
        targets={"hand-tuned": 1},
    )
