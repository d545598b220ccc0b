"""The imports of the process that `warm` forks commands and servers from."""

import gc
from importlib import import_module

from charbench.executors import dispatch

for name in ("warm", "charbench.api.studies", "charbench.api.rescoring", "charbench.api.inspection"):
    import_module(name)
dispatch.preload_modules(for_tracing=True)
gc.freeze()  # else a child's collector would touch, and so copy, every page
