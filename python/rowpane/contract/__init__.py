"""Describe a dataset by a preprocess function and encoders, as Tensorleap's code-loader does."""

from rowpane.contract._check import Report
from rowpane.contract._integration import Integration
from rowpane.contract._response import PreprocessResponse
from rowpane.contract._types import DatasetMetadataType, DatasetSample, ElementInstance, State

__all__ = [
    "DatasetMetadataType",
    "DatasetSample",
    "ElementInstance",
    "Integration",
    "PreprocessResponse",
    "Report",
    "State",
]
