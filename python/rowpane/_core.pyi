from collections.abc import Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

__version__: str

def default_threads() -> int:
    """This process's share of the machine's cores."""

def share_cores_with(workers: int) -> None:
    """Tells this process that it is one of `workers` that read at once for the same rank."""

@final
class Index:
    """See `rowpane.GroupIndex`. Ids come as a list, tuple, range, NumPy array or Arrow object."""

    @staticmethod
    def build(
        columns: Sequence[object], sizes: NDArray[np.uint64] | None, threads: int | None
    ) -> Index:
        """Indexes the ids of `columns`. Without `sizes`, each column is a group."""
    @staticmethod
    def from_parquet(location: str, id: str, by_file: bool, threads: int | None) -> Index: ...
    @staticmethod
    def load(path: str, verify: bool) -> Index: ...
    @staticmethod
    def from_bytes(data: bytes) -> Index: ...
    def save(self, path: str) -> None: ...
    def to_bytes(self) -> bytes: ...
    @property
    def mapped_file(self) -> tuple[str, int] | None:
        """The file that `load` mapped, and a number that tells its contents from any other's."""
    def __len__(self) -> int: ...
    @property
    def num_groups(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def holds_text(self) -> bool: ...
    def group_sizes(self) -> NDArray[np.int64]: ...
    def paths(self) -> list[str] | None: ...
    def ids(self, group: int) -> list[Any]: ...
    def ids_at(self, indices: NDArray[np.int64]) -> list[Any]: ...
    def find(self, id: object) -> tuple[int, int] | None: ...
    def locate_many(
        self, ids: object, ignore: bool
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
    def indices_of(self, ids: object, ignore: bool) -> NDArray[np.int64]: ...
    def partition(
        self, ids: object, max_size: int | None
    ) -> tuple[list[tuple[int, int]], NDArray[np.int64], NDArray[np.int64]]:
        """Each part's group and end, then the positions and slots of all parts."""

@final
class Locator:
    """Maps an id to the very list that held it, and its position there. Pickles as `None`."""

    def __new__(cls, groups: Sequence[object]) -> Self: ...
    def find(self, id: object) -> tuple[int, int] | None: ...
    def __contains__(self, key: object, /) -> bool: ...
    def __getitem__(self, key: object, /) -> tuple[list[Any], int]: ...

@final
class Order:
    """The lanes `own[0]` to `own[1]` of what an epoch has left unread.

    `shuffle` is "off", "groups", "samples", or a fixed sequence of groups. `history` holds
    (lanes, mix, consumed) for each earlier cut, and `cut` is (lanes, mix).
    """

    def __new__(
        cls,
        group_sizes: NDArray[np.uint64],
        shuffle: str | Sequence[int],
        seed: int,
        epoch: int,
        history: Sequence[tuple[int, int, int]],
        cut: tuple[int, int],
        own: tuple[int, int],
    ) -> Self: ...
    def lane_lengths(self) -> list[int]: ...
    def read(self, start: int, stop: int) -> NDArray[np.int64]:
        """The indices at these positions, lane after lane. A short lane repeats its last."""
    def stretch(
        self, lane: int, position: int, waves: int
    ) -> tuple[int, NDArray[np.int64], NDArray[np.int64]] | None:
        """For up to `waves` waves from `position`: where they end, and their index ranges."""
