"""Reading data files as cleaned items or as a text. The entry points are in `loading`."""
