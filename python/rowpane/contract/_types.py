"""The contract's plain values."""

import enum
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from rowpane._errors import ContractError


class State(enum.Enum):
    """The part of a dataset that a response holds."""

    training = "training"
    validation = "validation"
    test = "test"
    unlabeled = "unlabeled"
    additional = "additional"


class DatasetMetadataType(enum.Enum):
    """The type of a metadata column. `float`, `str`, `int` and `bool` may stand in for these."""

    float = "float"
    string = "string"
    int = "int"
    boolean = "boolean"


@dataclass
class ElementInstance:
    """One object within a sample."""

    name: str
    mask: NDArray[Any]
    instance_metadata: dict[str, Any] | None = None


@dataclass
class DatasetSample:
    """What a fetch gives, keyed by name. For several ids, every value is a list in their order."""

    inputs: dict[str, Any]
    gt: dict[str, Any] | None
    metadata: dict[str, Any]
    metadata_is_none: dict[str, Any]
    index: Any
    state: State
    custom_latent_spaces: dict[str, Any] | None = None
    instance_masks: dict[str, ElementInstance | None] | None = None


def require(holds: object, message: str) -> None:
    """An `assert` that `python -O` leaves in."""
    if not holds:
        raise ContractError(message)
