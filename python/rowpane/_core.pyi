__version__: str

def default_threads() -> int:
    """This process's share of the machine's cores."""

def share_cores_with(workers: int) -> None:
    """Tells this process that it is one of `workers` that read at once for the same rank."""
