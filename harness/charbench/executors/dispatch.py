"""Dispatching each request to its handler, in the worker's process.

Only the server and its workers import this module. A spawned worker imports torch only if its request needs
it.
"""

import gc
import pickle
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from charbench.errors import DivergedError, InputError, LengthError, format_error_with_location
from charbench.executors import requests
from charbench.executors.messages import ResultMessage
from charbench.hashing import hash_source
from charbench.schema.spec import Failure, Progress, ProgressCallback, Status
lazy from charbench.measure.costs import count_costs
lazy from charbench.measure.flops import count_training_flops
lazy from charbench.measure.model_summary import describe_network
lazy from charbench.training import torch_internals
lazy from charbench.worker import (
    check,
    devices,
    evaluation,
    host,
    interleaved_timing,
    loading,
    metrics,
    rescoring,
    session,
    tokenization,
    training,
    trial,
    watchers,
)

_VERSION = hash_source()  # as the server imported it
_ERROR_STATUSES: dict[type, Status] = {DivergedError: Status.DIVERGED, LengthError: Status.TOO_LONG}


def preload_modules(for_tracing: bool) -> None:
    """Import the modules that would cost each forked worker seconds. Naming a lazy import resolves it."""
    _ = (
        describe_network,
        count_costs,
        check,
        evaluation,
        metrics,
        interleaved_timing,
        rescoring,
        tokenization,
        training,
        trial,
        watchers,
    )
    if for_tracing:
        torch_internals.preload_modules()


def execute_request(pickled_request: bytes, send: Callable[[Progress | ResultMessage], None]) -> None:
    gc.enable()
    try:
        send(ResultMessage(_handle_request(pickle.loads(pickled_request), send)))
    except BaseException as error:  # including SystemExit
        traceback.print_exc()
        status = _ERROR_STATUSES.get(type(error), Status.FAILED)
        send(
            ResultMessage(
                Failure(
                    status, format_error_with_location(error), is_input_error=isinstance(error, InputError)
                )
            )
        )


def _handle_request(request: requests.Request[Any], progress: ProgressCallback) -> object:
    match request:
        case requests.DescribeHost():
            return requests.HostInfo(
                host.describe_environment(request.device), _VERSION, len(devices.list_indexes(request.device))
            )
        case requests.ReadCatalog():
            preload_modules(for_tracing=False)  # else torch's imports could be attributed to the plugin
            return loading.read_catalog(request.source, request.pack)
        case requests.LoadDataset():
            return loading.load_dataset(request.dataset)
        case requests.MeasureMetrics():
            return metrics.measure_metrics(request.source, request.names, request.corpus, request.runs)
        case requests.RunWatcher():
            watchers.run_watcher(request.watcher, request.address, request.key)
            return None
        case requests.Tokenize():
            plugin = loading.load_tokenizer(request.tokenizer)
            return tokenization.tokenize_corpus(plugin, request.tokenizer.source.name, request.corpus)
        case requests.EncodeVal():
            plugin = loading.load_tokenizer(request.tokenizer)
            return tokenization.encode_new_val(plugin, request.encoded, request.corpus)
        case requests.ModelRequest():
            return _handle_model_request(request)
        case requests.RunRequest():
            with ExitStack() as reservations:
                if isinstance(request, requests.DeviceRequest):
                    host.reserve_resources(request.spec.device, request.spec.threads, reservations)
                return _handle_run_request(request, progress)
    raise TypeError(f"there is no handler for the request type {type(request).__name__}")


def _handle_run_request(request: requests.RunRequest[Any], progress: ProgressCallback) -> object:
    corpus, sources = request.corpus, request.sources
    match request:
        case requests.Train():
            return training.train_model(
                request.spec, corpus, sources, progress, request.checkpoint, request.initial_weights
            )
        case requests.RunTrial():
            return trial.run_trial(
                request.spec, corpus, sources, progress, request.checkpoint, request.initial_weights
            )
        case requests.ProbeEngine():
            return session.TrainingSession(request.spec, corpus, sources).is_compilable()
        case requests.Evaluate():
            return evaluation.evaluate_model(request.spec, corpus, sources, request.training, request.weights)
        case requests.Rescore():
            original = request.original_spec, request.original_corpus
            return rescoring.rescore_model(
                request.spec, corpus, sources, request.weights, request.draft, *original
            )
        case requests.VerifyRun():
            evaluation.confirm_evaluation(
                request.record, corpus, sources, request.loss_samples, request.weights
            )
            return None
        case requests.TimeInterleaved():
            interleaved_timing.serve_timing_requests(
                request.spec, corpus, sources, request.address, request.key, request.cores
            )
            return None
        case requests.HashBehaviour():
            return loading.load_run_plugins(request.spec, corpus, sources).observe_behaviour(corpus)
    raise TypeError(f"there is no handler for the request type {type(request).__name__}")


def _handle_model_request(request: requests.ModelRequest[Any]) -> object:
    corpus = request.corpus
    size = request.size if isinstance(request, requests.Preflight) else None
    builder = loading.load_model_builder(request.model, request.options, corpus, request.block, size)
    match request:
        case requests.Preflight():
            if request.count_flops:
                count_training_flops(builder, corpus.train, required=True)
            return builder.options
        case requests.Describe():
            return describe_network(builder.build(0, request.device), corpus.train)
        case requests.CountCosts():
            network = builder.build(0, request.device)
            return count_costs(network, corpus.train, loading.load_optimizer(request.optimizer))
        case requests.Check():
            host.configure_torch(request.device, 1)
            return check.run_check(builder, loading.load_optimizer(request.optimizer), corpus, request.device)
        case requests.VerifyCheck():
            host.configure_torch("cpu", 1)
            check.verify_check(builder, corpus, request.checked)
            return None
    raise TypeError(f"there is no handler for the request type {type(request).__name__}")
