"""The order in which free workers take the pending runs."""

from collections import Counter
from collections.abc import Mapping
from threading import Lock

from charbench.hashing import hash_value
from charbench.schema.spec import RunSpec


class RunQueue:
    """The first run of a network compiles it, and its other runs would block on that build.

    They are therefore skipped until the first has begun to train, as long as other runs are pending.
    """

    def __init__(self, specs: Mapping[str, RunSpec]) -> None:
        self._build_keys = {key: hash_value((spec.model, spec.options)) for key, spec in specs.items()}
        self._pending = sorted(specs, key=self._compute_priorities(specs).__getitem__)
        self._building: set[str] = set()
        self._built: set[str] = set()
        self._lock = Lock()

    def _compute_priorities(self, specs: Mapping[str, RunSpec]) -> dict[str, tuple[int, bool, bool]]:
        """Return sort keys: each network's first run precedes any second run, the slowest kinds first."""
        run_counts: Counter[str] = Counter()
        priorities = {}
        for key, spec in specs.items():
            build_key = self._build_keys[key]
            run_counts[build_key] += 1
            priorities[key] = run_counts[build_key], spec.kind.has_context, not spec.kind.is_trained
        return priorities

    def pop(self) -> str:
        """Remove and return the key of the next run. This is thread-safe; call it once per run."""
        with self._lock:
            unblocked = (key for key in self._pending if self._build_keys[key] not in self._building)
            key = next(unblocked, self._pending[0])
            self._pending.remove(key)
            if self._build_keys[key] not in self._built:
                self._building.add(self._build_keys[key])
            return key

    def mark_built(self, key: str) -> None:
        """Record that the run `key` is training or has ended, so its build blocks no other run."""
        with self._lock:
            self._built.add(self._build_keys[key])
            self._building.discard(self._build_keys[key])
