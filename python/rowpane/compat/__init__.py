"""Drop-ins for other libraries' data paths."""

from typing import TYPE_CHECKING

from rowpane import _lazy

if not TYPE_CHECKING:
    __getattr__ = _lazy.submodules(__name__, "code_loader", "sequifier")
