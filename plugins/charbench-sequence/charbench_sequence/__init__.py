"""Sequence models for charbench, which use only its public API."""
