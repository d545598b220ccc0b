"""The wording of verdicts. Phrases that depend on the form of the data come from `analysis.forms`.

Import from the submodules: printing a stored table needs only `tables`, which does not import SciPy.
"""
