"""Drop-ins for other libraries' data paths."""
