"""Searching each row's learning rate and options. `rounds.py` is the entry point."""
