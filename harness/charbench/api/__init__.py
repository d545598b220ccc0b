"""The public functions. The commands call these and add only printing."""
