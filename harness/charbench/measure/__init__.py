"""Measurements of a model, and the checks and audits that validate them."""
