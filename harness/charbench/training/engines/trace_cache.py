"""A cache that maps a step to its build, so that the step need not be traced again."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from charbench import machine
from charbench.hashing import hash_value
from charbench.training.step import StepArguments


@dataclass(frozen=True)
class CompiledLibrary:
    """One build of a step."""

    key: str
    gradient_names: list[str]  # the parameter name of each output

    @property
    def directory(self) -> Path:
        return machine.get_cache_directory() / "builds" / self.key


@dataclass(frozen=True)
class TraceCache:
    """The cache entries of one step. A missing or corrupt entry only costs one trace."""

    identity: str  # a digest of all inputs of the step's graph, except the batch shapes
    is_trusted: bool = True  # if False, entries are overwritten and `get` returns None

    def get(self, example: StepArguments) -> CompiledLibrary | None:
        try:
            library = msgspec.json.decode(self._get_path(example).read_bytes(), type=CompiledLibrary)
        except OSError, msgspec.MsgspecError:
            return None
        return library if self.is_trusted else None

    def put(self, example: StepArguments, library: CompiledLibrary) -> None:
        path = self._get_path(example)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.encode(library))

    def _get_path(self, example: StepArguments) -> Path:
        shapes = [list(tensor.shape) for tensor in example]
        return machine.get_cache_directory() / "traces" / f"{hash_value((self.identity, shapes))[:32]}.json"
