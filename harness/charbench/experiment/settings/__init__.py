"""An experiment's settings: their definitions, their sources, and their data-dependent defaults."""
