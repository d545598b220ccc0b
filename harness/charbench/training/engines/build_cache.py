"""Compiling traced steps with AOTInductor, and caching the builds."""

import hashlib
import inspect
import multiprocessing
import shutil
import sys
import traceback
import warnings
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from torch import Tensor
from torch.fx import GraphModule

from charbench import machine
from charbench.errors import BuildError, format_error
from charbench.training import torch_internals
from charbench.training.engines import matmul, rewrites
from charbench.training.engines.tracing import Trace

_REWRITE_SOURCE = (inspect.getsource(rewrites) + inspect.getsource(matmul)).encode()
# An unrolled recurrence has so many nodes that decomposing them would triple the build time.
_MAX_DECOMPOSED_NODES = 12
_MIN_BUILDS_FOR_PCH = 6
"""C++ headers are precompiled once this many builds are cached, as that pays off only over several."""


@dataclass(frozen=True)
class BuildRequest:
    trace: Trace
    arguments: tuple[Tensor, ...]
    threads: int
    directory: Path


def compute_build_key(graph: GraphModule, arguments: tuple[Tensor, ...], threads: int = 1) -> str:
    constants = [getattr(graph, node.target) for node in graph.graph.find_nodes(op="get_attr")]
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in (*arguments, *constants)]
    toolchain = (
        torch.__version__,
        torch.version.git_version,
        machine.get_compiler_version(),
        machine.get_cpu_info(),
        threads,
    )
    digest = hashlib.sha256(repr((graph.code, layouts, toolchain, torch_internals.COMPILER_OPTIONS)).encode())
    digest.update(_REWRITE_SOURCE)
    for constant in constants:
        digest.update(repr(constant.tolist()).encode())
    return digest.hexdigest()[:32]


def build_in_subprocess(builds: list[BuildRequest]) -> None:
    """Compile `builds` in a child process, as the compiler's heap would count as the run's peak memory."""
    if sys.platform != "linux":  # fork is not safe on other platforms
        _compile_all(builds)
        return
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_compile_and_report, args=(builds, sender))
    process.start()
    sender.close()
    with receiver:
        try:
            error = receiver.recv()
        except EOFError:
            error = BuildError("the compiler's process died")
    process.join()
    if error:
        raise error


def _compile_and_report(builds: list[BuildRequest], sender: Connection) -> None:
    torch.set_num_threads(1)  # a forked process does not inherit its parent's thread pool
    try:
        _compile_all(builds)
    except Exception as error:
        sender.send(error)
    else:
        sender.send(None)


def _compile_all(builds: list[BuildRequest]) -> None:
    """Compile the builds that no other process has locked, and then wait for the rest."""
    try:
        cache_directory = builds[0].directory.parent
        cache_directory.mkdir(parents=True, exist_ok=True)
        _remove_partial_builds(cache_directory)
        for build in builds:
            with suppress(Timeout):
                _compile_if_missing(build, wait=False)
        for build in builds:
            _compile_if_missing(build, wait=True)
    except Exception as error:
        traceback.print_exc()
        cause = getattr(error, "inner_exception", error)
        if isinstance(cause, NotImplementedError):  # an unsupported operator is not a transient failure
            raise NotImplementedError(str(cause)) from None
        raise BuildError(format_error(error)) from None


def _remove_partial_builds(cache_directory: Path) -> None:
    """Remove the temporary directories of builds that failed or were killed."""
    for temporary_path in cache_directory.glob("*.partial"):
        with suppress(Timeout), FileLock(temporary_path.with_suffix(".lock"), blocking=False):
            shutil.rmtree(temporary_path, ignore_errors=True)


def _compile_if_missing(build: BuildRequest, wait: bool) -> None:
    with FileLock(build.directory.with_suffix(".lock"), blocking=wait):
        if not is_build_intact(build.directory):  # another process may have compiled it in the meantime
            _compile(build)


def _compile(build: BuildRequest) -> None:
    temporary_path = build.directory.with_suffix(".partial")
    for stale_directory in (temporary_path, build.directory):
        shutil.rmtree(stale_directory, ignore_errors=True)
    temporary_path.mkdir()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        graph, library = _finalize_graph(build), temporary_path / "step.so"
        torch_internals.build_library(
            graph, build.arguments, build.threads, library, _should_precompile_headers(temporary_path.parent)
        )
    (temporary_path / "digest").write_bytes(_hash_library(temporary_path))
    temporary_path.rename(build.directory)  # atomic


def _should_precompile_headers(cache_directory: Path) -> bool:
    return len(list(islice(cache_directory.glob("*/digest"), _MIN_BUILDS_FOR_PCH))) == _MIN_BUILDS_FOR_PCH


def _finalize_graph(build: BuildRequest) -> GraphModule:
    graph = build.trace.graph
    for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        node.target = torch.ops.aten.reshape.default  # the compiler may choose other strides
    graph.recompile()
    decomposable = sum(node.target in rewrites.DECOMPOSITIONS for node in graph.graph.nodes)
    if 0 < decomposable <= _MAX_DECOMPOSED_NODES:
        graph = torch_internals.trace_graph(graph, build.arguments, rewrites.DECOMPOSITIONS)
    matmul.rewrite_to_onednn(graph)
    return graph


def _hash_library(directory: Path) -> bytes:
    return hashlib.sha256((directory / "step.so").read_bytes()).digest()


def is_build_intact(directory: Path) -> bool:
    try:
        return (directory / "digest").read_bytes() == _hash_library(directory)
    except OSError:
        return False
