"""The settings of `bench eval`, most of which are also flags of `bench run`."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from charbench import limits
from charbench.errors import InputError, make_unknown_name_error
from charbench.experiment.settings.config import format_flags
from charbench.experiment.settings.conversion import build_experiment, convert_setting, make_list
from charbench.experiment.settings.data_paths import Paths, is_item_list
from charbench.experiment.settings.definitions import READING_SETTINGS, SETTINGS, Experiment

SHARED_SETTINGS = (*READING_SETTINGS, "plugin", "jobs", "timeout", "out", "baseline", "columns", "label")


@dataclass(frozen=True)
class EvalSettings:
    """Where a field is empty or None, the stored table's own value applies."""

    on: tuple[str | tuple[str, ...], ...]  # each is a path, a data set's name, or the items themselves
    blocks: tuple[int, ...]
    stride: int | None
    samples: int | None
    device: str | None
    shared: Experiment  # has the values of SHARED_SETTINGS

    def format_command(self, table: str) -> str:
        """Return the command that repeats this evaluation of `table`."""
        sources = [source if isinstance(source, str) else "ITEMS_FROM_PYTHON" for source in self.on]
        values = {
            "block": ",".join(map(str, self.blocks)) or None,
            "stride": self.stride,
            "samples": self.samples,
        }
        flags = [*(("on", source) for source in sources), *values.items(), ("device", self.device)]
        words = [word for name, value in flags if value is not None for word in (f"--{name}", str(value))]
        return shlex.join(["bench", "eval", table, *words, *format_flags(self.shared)])


def parse_eval_settings(arguments: Mapping[str, Any]) -> EvalSettings:
    """Return the settings of `arguments`, which are flags' texts or Python values. None means unset."""
    values = {name: value for name, value in arguments.items() if value is not None}
    known_names = ("on", "block", "stride", "samples", "device", *SHARED_SETTINGS)
    for name in values.keys() - known_names:
        raise make_unknown_name_error("setting", name, known_names)
    texts = [text for value in make_list(values.pop("block", ())) for text in str(value).split(",")]
    blocks = tuple(dict.fromkeys(convert_setting("block", text.strip()) for text in texts))
    on = _parse_sources(values.pop("on", ()))
    if max(len(on), 1) * max(len(blocks), 1) > limits.MAX_STUDIES:
        raise InputError(f"--on and --block give more than the limit of {limits.MAX_STUDIES} tables")
    converted = {name: convert_setting(name, value) for name, value in values.items()}
    stride, samples = converted.pop("stride", None), converted.pop("samples", None)
    shared = build_experiment(converted)
    if len(shared.device) > 1:
        raise InputError(f"--device takes one device here, got {','.join(shared.device)}")
    if not on and (unused := [name for name in READING_SETTINGS if converted.get(name)]):
        raise InputError(f"{SETTINGS[unused[0]].flag} has no effect without --on; leave it out")
    device = shared.device[0] if "device" in converted else None
    return EvalSettings(on, blocks, stride, samples, device, replace(shared, device=Experiment.device))


def _parse_sources(value: Any) -> tuple[str | tuple[str, ...], ...]:
    source = convert_setting("val", value)
    if isinstance(source, str) or (source and is_item_list(source)):
        return (source,)
    return tuple(dict.fromkeys(Paths(source)))
