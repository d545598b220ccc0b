"""Reading the plugins' catalogs. Each plugin is imported in its own process, so none can break another."""

from charbench.errors import InputError
from charbench.executors.interface import Reply
from charbench.executors.local import LocalExecutor
from charbench.executors.requests import ReadCatalog
from charbench.plugins.catalog import Catalog
from charbench.plugins.sources import PluginSource

SLOW_PLUGIN_TIMEOUT = 600.0
"""The timeout in seconds for plugin code that may be slow, such as a dataset or a metric."""


def get_plugin_timeout(run_timeout: float | None, default: float = 60.0) -> float:
    """Return the timeout for plugin code outside a run: `run_timeout` but at least 5 s, or `default`.

    The minimum keeps a short `--timeout`, which is meant for runs, from failing imports.
    """
    return max(run_timeout, 5.0) if run_timeout else default


def discover_plugins(
    local: LocalExecutor, sources: list[PluginSource], timeout: float | None = None, *, pack: bool = False
) -> Catalog:
    """Return the merged catalog of `sources`.

    A plugin that fails to load raises `InputError` if the user named it, and is listed in `Catalog.problems`
    if it is installed.
    """
    catalog = Catalog()
    replies = local.call_each([ReadCatalog(source, pack) for source in sources], get_plugin_timeout(timeout))
    for source, reply in zip(sources, replies, strict=True):
        if isinstance(reply, Reply):
            catalog.extend(reply.value)
            continue
        problem = f"the plugin {source.description} could not be loaded: {reply.message}"
        if source.entry is None:
            raise InputError(problem)
        catalog.problems.append(problem)
    return catalog
