"""Starting commands and worker servers in their own processes, without importing torch each time.

Imports take most of a short command's time, so one process does them and the others are forked from it. A
command that needs its own streams, or variables that are read at start-up, runs as a real process instead.
The built-in plugins are the same in every command, so their catalogs are cached. `test_real_commands.py`
covers the start-up that this module replaces.
"""

import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

import cloudpickle

from charbench import cli, machine
from charbench.executors import local, server
from charbench.executors.requests import ReadCatalog
from charbench.storage.files import write_atomic
lazy from charbench.worker import host

_STARTUP_VARIABLE_PREFIXES = (
    "PYTHONIO",
    "PYTHONUTF8",
    "PYTHONHASH",
    "PYTHONPROFILE",
    "ONEDNN",
    "LC_",
    "LANG",
    "TORCH_DEVICE",
)
_BUILT_IN_PLUGIN_PREFIXES = ("charbench_models.", "charbench_sequence.")
_original_call = local.LocalExecutor.call


@cache
def _get_context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["warm_preload"], on_error="fail")
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    with patch.dict(os.environ, local._SERVER_ENVIRONMENT, PYTHONPATH=path):
        forkserver.ensure_running()
    return context


def can_run(variables):
    if "like_windows" in (os.environ | variables).get("PYTHONPATH", ""):
        return False
    return sys.platform == "linux" and not any(
        name.startswith(_STARTUP_VARIABLE_PREFIXES) for name in variables
    )


class Command:
    """A `bench` in a forked process. `cwd` and `preexec_fn` are as for `Popen`."""

    def __init__(self, arguments, environment, cwd=".", preexec_fn=None):
        self.args, self._files = arguments, ExitStack()
        self.stdout, self.stderr = (
            self._files.enter_context(tempfile.NamedTemporaryFile("r", encoding="utf-8"))  # noqa: SIM115
            for _ in range(2)
        )
        paths = [self.stdout.name, self.stderr.name]
        setup = cloudpickle.dumps(preexec_fn or (lambda: None))
        process = _get_context().Process(target=_run_cli, args=(arguments, environment, paths, cwd, setup))
        process.start()  # inherits this working directory
        self._process, self.pid, self.kill, self.terminate = (
            process,
            process.pid,
            process.kill,
            process.terminate,
        )

    def wait(self, timeout=400):
        """Return a `CompletedProcess` with the captured text. The command is killed at the `timeout`."""
        self._process.join(timeout)
        self.kill()
        with self._files:
            outputs = self.stdout.read(), self.stderr.read()
        return subprocess.CompletedProcess(self.args, self._process.exitcode, *outputs)


def _run_cli(arguments, environment, paths, cwd, setup):
    pickle.loads(setup)()
    _set_environment(environment)
    os.chdir(cwd)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    tempfile.tempdir = None
    local.LocalExecutor.call = call_with_catalog_cache
    for descriptor, path in enumerate(paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv = ["bench", *arguments]
    local._start_server = partial(start_server, context=multiprocessing.get_context("fork"))
    cli.main()


def run_cli_with_catalog_cache():
    """Run `bench` in this process, with a real server, which is asked for no built-in plugin's catalog."""
    local.LocalExecutor.call = call_with_catalog_cache
    cli.main()


def dask_setup(worker):
    """Replace the server's start-up on a Dask worker that is started with `--preload warm`."""
    local._start_server = start_server


def call_with_catalog_cache(executor, request, *arguments, **keywords):
    """Replace `LocalExecutor.call`, caching the catalogs of the built-in plugins."""
    if not isinstance(request, ReadCatalog) or not (request.source.entry or "").startswith(
        _BUILT_IN_PLUGIN_PREFIXES
    ):
        return _original_call(executor, request, *arguments, **keywords)
    cache_path = Path(os.environ["CHARBENCH_TEST_CATALOGS"], request.source.entry)
    if not cache_path.exists():
        write_atomic(cache_path, pickle.dumps(_original_call(executor, request, *arguments)))
    return pickle.loads(cache_path.read_bytes())


def start_server(key, context=None):
    """Replace `local._start_server`, forking the server from a preloaded process."""
    context = context or _get_context()
    (key_in, key_out), (address_in, address_out) = context.Pipe(duplex=False), context.Pipe(duplex=False)
    with key_out:
        os.write(key_out.fileno(), key)
    with key_in, address_out:
        process = context.Process(target=_serve, args=(key_in, address_out, dict(os.environ)))
        process.start()
    process.wait = process.join
    # As with `Popen`, the command must not wait for its server at exit. That would hide a leaked one.
    multiprocessing.process._children.discard(process)
    with address_in, os.fdopen(address_in.fileno(), closefd=False) as address:
        return process, address.readline().strip()


def _serve(key_in, address_out, environment):
    os.setsid()
    host._CORES = machine.list_physical_cores()  # a real server reads them as it starts
    _set_environment(environment | local._SERVER_ENVIRONMENT)
    os.dup2(address_out.fileno(), 1)
    with os.fdopen(key_in.fileno(), closefd=False) as sys.stdin:
        server.main()


def _set_environment(environment):
    os.environ.clear()
    os.environ.update(environment)
