"""The settings with which a row was run. A new flag of `Recipe`, or a new run setting, is one of them."""

from charbench.contract import Value
from charbench.experiment.settings.definitions import RUN_SETTINGS
from charbench.schema.recipe import RECIPE_SETTINGS
from charbench.schema.table import Row

ROW_SETTINGS = (*RUN_SETTINGS, *RECIPE_SETTINGS)


def get_row_settings(row: Row) -> dict[str, Value]:
    """Return the row's values of ROW_SETTINGS, without those that do not apply to its kind of model."""
    settings = {name: getattr(row, name) for name in RUN_SETTINGS}
    if row.recipe is None:
        del settings["precision"]
        return settings
    settings |= {name: getattr(row.recipe, name) for name in RECIPE_SETTINGS}
    if not row.recipe.is_wsd:
        del settings["cooldown"]
    if row.kind.has_context:
        del settings["piece"]
    return settings
