"""Typed requests, and the local processes or Dask workers that execute them."""
