"""Turning settings into variants, variants into a plan, and the plan into finished runs."""
