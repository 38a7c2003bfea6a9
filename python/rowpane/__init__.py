"""Feed a training loop straight from Parquet files."""

from typing import TYPE_CHECKING

from rowpane import _lazy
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
from rowpane._field import Field
from rowpane._index import GroupIndex
from rowpane._loader import Loader
from rowpane._protocol import Batch, Source
from rowpane._rows import Rows
from rowpane._windows import Windows

__all__ = [
    "Batch",
    "ContractError",
    "DataError",
    "DuplicateIdError",
    "Field",
    "GroupIndex",
    "Loader",
    "RowpaneError",
    "RowpaneWarning",
    "Rows",
    "Source",
    "StateError",
    "UnknownIdError",
    "Windows",
    "__version__",
]

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _lazy.submodules(__name__, "compat", "contract", "torch")
