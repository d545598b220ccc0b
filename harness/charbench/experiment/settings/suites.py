"""Dividing the settings of a suite into one experiment for each data set."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from charbench.errors import InputError
from charbench.experiment.settings.config import override_settings
from charbench.experiment.settings.conversion import build_experiment
from charbench.experiment.settings.data_paths import Paths
from charbench.experiment.settings.definitions import Experiment


def divide_suite(experiment: Experiment) -> dict[str, Experiment]:
    """Return each data set's experiment by its title. Its own settings override those of the suite."""
    entries = [{"data": entry} if isinstance(entry, str) else entry for entry in experiment.dataset]
    shared = {member.name: getattr(experiment, member.name) for member in fields(Experiment)}
    shared |= shared.pop("recipe_settings")
    del shared["dataset"]
    experiments = {}
    for title, entry in zip(_choose_titles(entries), entries, strict=True):
        try:
            member = build_experiment(override_settings(shared, {**entry, "name": None, "extend": None}))
        except InputError as error:
            raise InputError(f"{title}: {error}") from None
        experiments[title] = replace(member, name=experiment.name and f"{experiment.name}-{title}")
    return experiments


def _choose_titles(entries: list[Mapping[str, Any]]) -> list[str]:
    """Return each entry's `name`, or else its file's name, with the directory where two are the same."""
    paths = []
    for number, entry in enumerate(entries, 1):
        source = entry.get("data", entry.get("train"))
        source = source[0] if isinstance(source, Paths) else source
        paths.append(Path(source if isinstance(source, str) else f"data{number}").absolute())
    stems = [path.name.partition(".")[0] or path.name for path in paths]
    counts = Counter(stem for stem, entry in zip(stems, entries, strict=True) if "name" not in entry)
    titles = [
        entry.get("name") or (stem if counts[stem] == 1 else f"{path.parent.name}-{path.name}")
        for entry, path, stem in zip(entries, paths, stems, strict=True)
    ]
    for title, count in Counter(titles).items():
        if count > 1:
            raise InputError(
                f"two data sets are called {title}; leave one out, or give each a `name` in a config"
            )
    return titles
