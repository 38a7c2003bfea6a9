"""Feed a training loop straight from Parquet files."""

from rowpane._core import __version__
from rowpane._errors import (
    ContractError,
    DataError,
    DuplicateIdError,
    RowpaneError,
    RowpaneWarning,
    StateError,
    UnknownIdError,
)
from rowpane._index import GroupIndex
from rowpane._loader import Loader
from rowpane._protocol import Batch, Source

__all__ = [
    "Batch",
    "ContractError",
    "DataError",
    "DuplicateIdError",
    "GroupIndex",
    "Loader",
    "RowpaneError",
    "RowpaneWarning",
    "Source",
    "StateError",
    "UnknownIdError",
    "__version__",
]
