"""A run that trains a few steps per request, so that the timings of two runs can be interleaved.

It sends `{}` once it is ready. Each request is a step count, and each response is the number of characters
trained on and the active seconds. All messages are JSON.
"""

import os
import random
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Client

import msgspec

from charbench.data.corpus import Corpus
from charbench.plugins.sources import PluginSource
from charbench.schema.spec import RunSpec
from charbench.worker.session import TrainingSession

_MAX_PADDING = 2**16  # bytes


def serve_timing_requests(
    spec: RunSpec,
    corpus: Corpus,
    sources: Mapping[str, PluginSource],
    address: str,
    key: bytes,
    cores: list[int],
) -> None:
    # The memory addresses of its tensors affect a run's speed slightly. Without random padding, that bias
    # would be the same in every process of one side, and would look like a difference between the sides.
    padding = [bytearray(random.SystemRandom().randrange(_MAX_PADDING)) for _ in range(16)]
    # Before threads start, as existing ones keep their affinity.
    if sys.platform == "linux" and spec.threads > 1:
        os.sched_setaffinity(0, cores)
    learner = TrainingSession(spec.train_spec, corpus, sources).create_learner()
    if sys.platform == "linux":
        os.sched_setaffinity(0, cores)
    with Client(address, authkey=key) as connection, suppress(EOFError, ConnectionError):
        connection.send_bytes(b"{}")
        while True:
            interval = learner.time_steps(msgspec.json.decode(connection.recv_bytes(), type=int))
            characters = interval.to_character_units(corpus.tokens_per_character).tokens
            connection.send_bytes(msgspec.json.encode([characters, interval.active_seconds]))
    del padding
