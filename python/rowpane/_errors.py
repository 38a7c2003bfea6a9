"""rowpane's exceptions. Each also derives from the built-in that a caller would catch."""


class RowpaneError(Exception):
    """The base of every error that is rowpane's own."""


class DuplicateIdError(RowpaneError, ValueError):
    """An id occurs more than once."""


class UnknownIdError(RowpaneError, KeyError):
    """An id is not in the index."""


class DataError(RowpaneError, ValueError):
    """A file is damaged, or its data does not fit what was asked of it."""


class StateError(RowpaneError, ValueError):
    """A saved state does not fit this source or these settings."""


class ContractError(RowpaneError, AssertionError):
    """A function or response breaks the decorator contract."""


class RowpaneWarning(UserWarning):
    """Something was left out, or will be slow."""
