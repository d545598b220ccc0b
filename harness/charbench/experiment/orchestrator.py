"""Executing an experiment: plan the rows, search their settings, run their seeds, and add the metrics."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import batched, product
from threading import Event, Semaphore

from charbench.contract import RunEvent
from charbench.data.split import take_train_fraction
from charbench.errors import InputError
from charbench.executors.interface import Executor, map_in_parallel
from charbench.executors.local import LocalExecutor
from charbench.experiment.discovery import SLOW_PLUGIN_TIMEOUT, get_plugin_timeout
from charbench.experiment.display_names import resolve_display_names
from charbench.experiment.initial_weights import adopt_alphabet, load_initial_runs, require_same_tokens
from charbench.experiment.inputs import ExperimentInputs, measure_data_size, tokenize_corpora
from charbench.experiment.metrics import measure_metrics
from charbench.experiment.plan import Planner
from charbench.experiment.preflight import PreflightChecker
from charbench.experiment.progress import ProgressDisplay
from charbench.experiment.reuse import RunCache
from charbench.experiment.runner import Runner
from charbench.experiment.search.rounds import plan_first_run, search_rows
from charbench.experiment.settings.definitions import Experiment
from charbench.experiment.shared_engine import assign_shared_engines
from charbench.experiment.study import FinishedRow, Study, merge_studies
from charbench.experiment.watchers import WatcherPool
from charbench.schema.spec import DEFAULT_TOKENIZER
from charbench.storage.store import Store
from charbench.text import format_percent
lazy from charbench.executors.cluster import ClusterExecutor


@dataclass(frozen=True)
class StudyRequest:
    """An experiment on one data set."""

    experiment: Experiment
    inputs: ExperimentInputs
    title: str = ""  # of its data set, in a suite


@dataclass(frozen=True)
class _SharedResources:
    """What all studies of one command share."""

    local: LocalExecutor
    executor: Executor
    watchers: WatcherPool
    job_slots: Semaphore
    cancelled: Event
    find_rows_needing_seeds: Callable[[Study], Collection[int]]


def execute_experiments(
    requests: Sequence[StudyRequest],
    local: LocalExecutor,
    display: ProgressDisplay,
    find_rows_needing_seeds: Callable[[Study], Collection[int]],
) -> list[Study]:
    """Return the finished study of each request. They run at the same time, and share the cores.

    `find_rows_needing_seeds` returns the indices of the rows whose verdict needs more seeds.
    """
    experiment, catalog = requests[0].experiment, requests[0].inputs.catalog
    watchers = WatcherPool([catalog.watchers[name] for name in catalog.watchers.list_names()], local)
    fractions = experiment.train_fractions
    for line in catalog.problems:
        display.print_note(line)
    with _open_executor(experiment, local, display) as executor:
        slots = Semaphore(executor.capacity)
        shared = _SharedResources(local, executor, watchers, slots, Event(), find_rows_needing_seeds)

        def execute_part(part: tuple[StudyRequest, float]) -> Study:
            request, fraction = part
            names = [request.title, f"{format_percent(fraction)} of train" if fraction < 1 else ""]
            prefix = "".join(f"{name}: " for name in names if name)
            try:
                return _execute_study(request, fraction, shared, replace(display, prefix=prefix))
            except InputError as error:
                raise InputError(f"{prefix}{error}") from None

        parts = list(product(requests, fractions))
        try:
            # A single study stays in this thread, which is the one that Ctrl-C interrupts.
            studies = (
                map_in_parallel(execute_part, parts, len(parts)) if parts[1:] else [execute_part(parts[0])]
            )
        except BaseException:
            shared.cancelled.set()
            raise

    problems = watchers.finish(get_plugin_timeout(experiment.timeout), display.print_note)
    unloaded = catalog.problems if experiment.all else []  # such a plugin may have had a model
    merged = (merge_studies(list(group)) for group in batched(studies, len(fractions), strict=True))
    return [replace(study, problems=[*unloaded, *study.metrics.problems, *problems]) for study in merged]


def _execute_study(
    request: StudyRequest, fraction: float, shared: _SharedResources, display: ProgressDisplay
) -> Study:
    """Run one experiment on `fraction` of its train. The study's corpus and summary cover all of it."""
    experiment, inputs, local, executor = request.experiment, request.inputs, shared.local, shared.executor
    catalog, store = inputs.catalog, Store(experiment.out)
    data_size = measure_data_size(take_train_fraction(inputs.corpus, fraction), inputs.data)
    planner = Planner(experiment, catalog, inputs.data, data_size)
    planned_rows = planner.plan_rows()
    initial_runs = load_initial_runs(planned_rows, planner, store)
    for initial_run in initial_runs.values():
        inputs = adopt_alphabet(inputs, initial_run, store)
    data, subset = inputs.data, replace(inputs, corpus=inputs.corpus.take_train_fraction(fraction))
    corpora = tokenize_corpora((row.variant for row in planned_rows), experiment, subset, local)
    require_same_tokens(initial_runs, corpora, store)
    planner = replace(planner, data=data, corpora=corpora, initial_runs=initial_runs)
    models = tuple(dict.fromkeys(row.variant.label for row in planned_rows))
    display_names = resolve_display_names(experiment.label, models)
    budgets, baseline = tuple(map(str, planner.budgets)), planner.find_baseline(planned_rows)
    timeout = get_plugin_timeout(experiment.timeout, SLOW_PLUGIN_TIMEOUT)

    environments = {device: executor.list_environments(device) for device in experiment.device}
    run_cache = RunCache(store, corpora, executor, environments, timeout, display.print_note)
    preflight = PreflightChecker(
        experiment, corpora, data.block, local, get_plugin_timeout(experiment.timeout)
    )
    planned_rows = preflight.validate_rows(
        planned_rows, lambda row: run_cache.has_record(plan_first_run(row, planner).spec)
    )
    store.remove_temporary_files()
    for name, corpus in corpora.items():  # from now on, workers memory-map a text's tokens
        corpora[name] = store.save_corpus(corpus)
    if fraction == experiment.train_fractions[-1]:
        for line in data.format_lines():
            display.print_note(line)
    study = Study(
        replace(experiment, all=False, models=models, budget=budgets, baseline=baseline),
        corpora[DEFAULT_TOKENIZER] if fraction == 1 else store.save_corpus(inputs.corpus),
        data,
        [],
        store.load_item_losses,
        [catalog.metrics[name] for name in catalog.metrics.list_names()],
        frozenset(name for name, corpus in corpora.items() if corpus.tokenizer.is_ambiguous),
        display_names,
        budget_chosen=bool(experiment.budget),
    )

    def notify_watchers(event: RunEvent) -> None:
        shared.watchers.notify(replace(event, label=display.prefix + event.label))

    planned_rows = assign_shared_engines(planned_rows, planner, executor, timeout, display.print_note)
    runner = Runner(
        experiment,
        corpora,
        store,
        run_cache,
        executor,
        display,
        notify_watchers,
        shared.job_slots,
        shared.cancelled,
    )
    rows = search_rows(planned_rows, planner, preflight.match_widths, runner.run_trials)
    rows = _run_next_seeds(rows, range(len(rows)), planner, runner)
    while experiment.seeds == "auto" and (
        indices := shared.find_rows_needing_seeds(replace(study, rows=rows))
    ):
        rows = _run_next_seeds(rows, indices, planner, runner)

    records = (record for row in rows for record in row.records)
    values = measure_metrics(study.metric_entries, records, corpora[DEFAULT_TOKENIZER], store, local, timeout)
    return replace(study, rows=[replace(row, train_fraction=fraction) for row in rows], metrics=values)


@contextmanager
def _open_executor(
    experiment: Experiment, local: LocalExecutor, display: ProgressDisplay
) -> Iterator[Executor]:
    if not experiment.scheduler:
        yield local
        return
    with closing(ClusterExecutor(experiment.scheduler, local.version, experiment.jobs)) as cluster:
        if not cluster.has_workers():
            display.print_note("The cluster has no worker yet; waiting for one.")
        yield cluster


def _run_next_seeds(
    rows: list[FinishedRow], row_indices: Collection[int], planner: Planner, runner: Runner
) -> list[FinishedRow]:
    """Return `rows`, with those at `row_indices` run up to their next count in `Experiment.seed_counts`."""
    planned_runs = []
    for index in row_indices:
        seed_count = len(rows[index].runs)
        target_count = min(count for count in planner.experiment.seed_counts if count > seed_count)
        planned_runs += [
            (index, planner.plan_run(rows[index].plan, seed)) for seed in range(seed_count, target_count)
        ]
    title = "more seeds" if rows[0].runs else "runs"
    rows = list(rows)
    for (index, _), run in zip(
        planned_runs, runner.run([run for _, run in planned_runs], title), strict=True
    ):
        rows[index] = replace(rows[index], runs=[*rows[index].runs, run])
    return rows
