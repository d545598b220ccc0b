"""A worker's host: describing its environment, reserving cores and accelerators, and configuring torch."""

import hashlib
import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from charbench import machine
from charbench.errors import InputError
from charbench.hashing import RESULT_CODE, hash_source
from charbench.schema.spec import Environment
from charbench.text import format_count
from charbench.training.global_settings import use_full_precision
from charbench.worker import devices

_HARNESS_DIGEST = hash_source(RESULT_CODE)  # of the source at the time when the server imported it
_CORES = machine.list_physical_cores()  # before a worker is pinned to some of them
_POLL_SECONDS = 0.1


def describe_environment(device: str) -> Environment:
    name, instruction_sets = machine.get_cpu_info()
    return Environment(
        harness=_HARNESS_DIGEST,
        python=platform.python_version(),
        torch=str(torch.__version__),
        numpy=np.__version__,
        system=f"{platform.system()} {platform.machine()}",
        cpu=name,
        instruction_sets=hashlib.sha256(instruction_sets.encode()).hexdigest()[:8],
        compiler=machine.get_compiler_version(),
        accelerator=devices.get_name(device),
        bfloat16=devices.has_bfloat16(device),
    )


def count_physical_cores() -> int:
    """Return the number of physical cores that the server may use."""
    return len(_CORES)


def reserve_resources(device: str, threads: int, exit_stack: ExitStack) -> None:
    """Lock the accelerator, and `threads` cores if that many are free, until `exit_stack` closes."""
    if threads > (core_count := sum(map(len, _CORES))):
        raise InputError(
            f"--threads {threads} is more than the {format_count(core_count, 'core')} that its worker has"
        )
    directory = machine.get_cache_directory() / "reservations" / platform.node()
    with suppress(OSError):  # without a cache directory, nothing is reserved
        directory.mkdir(parents=True, exist_ok=True)
        if device != "cpu":
            devices.select_device(device, _acquire_accelerator(directory, device, exit_stack))
        if sys.platform == "linux":
            _acquire_cores(directory, threads, exit_stack)


def _acquire_accelerator(directory: Path, device: str, exit_stack: ExitStack) -> int:
    """Lock the first free device and return its index. Poll while other processes hold all of them."""
    visible_devices = re.sub(r"\W", "_", os.environ.get("CUDA_VISIBLE_DEVICES", ""))[:120]
    indexes, device_type = devices.list_indexes(device), device.partition(":")[0]
    while True:
        for index in indexes:
            with suppress(TimeoutError):
                exit_stack.enter_context(
                    FileLock(directory / f"{device_type}-{visible_devices}-{index}", timeout=0)
                )
                return index
        time.sleep(_POLL_SECONDS)


def _acquire_cores(directory: Path, threads: int, exit_stack: ExitStack) -> None:
    """Lock `threads` logical cores and pin this process to them, if that many are free.

    The first hardware thread of each physical core is preferred. A multithreaded run locks whole physical
    cores.
    """
    takes_whole_cores = 1 < threads <= len(_CORES)
    logical_cores = [[core] for level in zip_longest(*_CORES) for core in level if core is not None]
    acquired = []
    with ExitStack() as locks:
        for siblings in _CORES if takes_whole_cores else logical_cores:
            with suppress(TimeoutError), ExitStack() as core_locks:
                for core in siblings:
                    core_locks.enter_context(FileLock(directory / f"core-{core}", timeout=0))
                locks.push(core_locks.pop_all())
                acquired.append(siblings[0])
            if len(acquired) == threads:
                os.sched_setaffinity(0, acquired)
                exit_stack.push(locks.pop_all())
                return


def configure_torch(device: str, threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # decayed weights would otherwise slow a long run down
    use_full_precision()
    if (index := torch.device(device).index) is not None:
        devices.select_device(device, index)
    if device.startswith("cuda"):
        torch.use_deterministic_algorithms(True, warn_only=True)


@contextmanager
def limit_threads(max_threads: int) -> Iterator[None]:
    """Limit torch's thread count temporarily, as this may be the user's process."""
    previous_threads = torch.get_num_threads()
    torch.set_num_threads(min(max_threads, previous_threads))
    try:
        yield
    finally:
        torch.set_num_threads(previous_threads)
