"""The hardware and toolchain that results and builds depend on, and the location of the cache."""

import os
import platform
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
lazy import resource

from platformdirs import user_cache_path
lazy import psutil


def get_cache_directory() -> Path:
    return Path(os.environ.get("CHARBENCH_CACHE") or user_cache_path("charbench")).absolute()


def list_usable_cores() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def list_physical_cores() -> list[list[int]]:
    """Return the usable logical cores, grouped by physical core where Linux reports the topology."""
    by_siblings: dict[str, list[int]] = {}
    for core in list_usable_cores():
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        key = siblings.read_text(encoding="ascii") if siblings.exists() else str(core)
        by_siblings.setdefault(key, []).append(core)
    return list(by_siblings.values())


@cache
def get_cpu_info() -> tuple[str, str]:
    """Return the processor's name and its space-separated instruction sets."""
    cpuinfo_path, cpu_fields = Path("/proc/cpuinfo"), {}
    if cpuinfo_path.exists():
        first_core = cpuinfo_path.read_text(encoding="utf-8").split("\n\n")[0]
        for line in first_core.splitlines():
            key, _, value = line.partition(":")
            cpu_fields[key.strip()] = value.strip()
    if sys.platform == "darwin":  # where `platform.processor` returns "arm" for every Apple chip
        cpu_fields["model name"] = (
            _read_command_output("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string") or ""
        )
    name = cpu_fields.get("model name") or platform.processor() or platform.machine()
    if "cpu family" in cpu_fields:  # virtual machines give many generations one name
        name += f" (family {cpu_fields['cpu family']}, model {cpu_fields.get('model')})"
    return name, cpu_fields.get("flags") or cpu_fields.get("Features", "")


def get_peak_memory() -> int | None:
    """Return the peak resident memory of this process in bytes, or None if it is unknown."""
    if sys.platform == "linux" and (status := Path("/proc/self/status")).exists():
        kilobytes = re.search(rb"VmHWM:\s*(\d+)", status.read_bytes())
        return int(kilobytes[1]) * 1024 if kilobytes else None
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in bytes on macOS
    return psutil.Process().memory_info().peak_wset if sys.platform == "win32" else None


def has_amd_avx512() -> bool:
    name, instruction_sets = get_cpu_info()
    return "AMD" in name and "avx512f" in instruction_sets.split()


def get_compiler_version() -> str | None:
    """Return the version of the C++ compiler that PyTorch would call, or None if there is none."""
    default = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    program = shutil.which(os.environ.get("CXX", default))
    return _read_command_output(program, "--version") if program else None


@cache
def _read_command_output(*command: str) -> str | None:
    """Return the first line that `command` prints, or None if it fails."""
    completed = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return completed.stdout.partition("\n")[0] if completed.returncode == 0 else None
