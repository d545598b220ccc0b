"""The built-in models, data set, optimizers and metrics.

Each file is an ordinary plugin, which can be copied as a template.
"""
