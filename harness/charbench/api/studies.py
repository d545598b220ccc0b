"""The steps of `bench run`: load each data set, execute the studies, and store the table or the suite."""

from dataclasses import replace
from pathlib import Path

from charbench.analysis.summary import find_rows_needing_seeds, list_python_expressions, summarize
from charbench.api.results import Results, save_results
from charbench.api.suites import SuiteResults, build_suite, save_suite
from charbench.errors import InputError
from charbench.executors.local import LocalExecutor
from charbench.experiment.inputs import load_data_and_plugins, make_plugin_finder
from charbench.experiment.orchestrator import StudyRequest, execute_experiments
from charbench.experiment.progress import ProgressDisplay
from charbench.experiment.settings.config import format_config, format_repeat_command
from charbench.experiment.settings.definitions import Experiment
from charbench.experiment.settings.suites import divide_suite
from charbench.plugins.sources import PluginSource
from charbench.report.columns import require_columns
from charbench.storage.store import Store
from charbench.storage.suites import read_suite


def run_with_executor(
    local: LocalExecutor, experiment: Experiment, sources: list[PluginSource], *, quiet: bool
) -> Results | SuiteResults:
    find_plugins, store = make_plugin_finder(experiment, sources, local), Store(experiment.out)
    requests = []
    for title, member in (
        _list_suite_members(experiment) if experiment.dataset else {"": experiment}
    ).items():
        try:
            requests.append(StudyRequest(member, load_data_and_plugins(member, find_plugins, local), title))
        except InputError as error:
            raise InputError(
                f"{title}: {error}" if title and title not in str(error) else str(error)
            ) from None
    require_columns(experiment.columns, find_plugins().metrics.list_names())
    studies = execute_experiments(requests, local, ProgressDisplay(quiet), find_rows_needing_seeds)
    tables = {
        request.title: save_results(summarize(study), format_config(study.experiment), store)
        for request, study in zip(requests, studies, strict=True)
    }
    if not experiment.dataset:
        return tables[""]
    first = studies[0].experiment
    resolved = replace(experiment, all=False, models=first.models, baseline=first.baseline)
    command = format_repeat_command(resolved, list_python_expressions(studies[0]))
    return save_suite(build_suite(tables, experiment.name, command), format_config(resolved), store)


def _list_suite_members(experiment: Experiment) -> dict[str, Experiment]:
    """Return each data set's experiment. Those that an extended suite has already use its stored data."""
    members = divide_suite(experiment)
    if experiment.extend:
        path = Path(experiment.extend)
        suite = read_suite(path)
        for title, directory in zip(suite.datasets, suite.table_directories, strict=True):
            if title in members:
                members[title] = replace(
                    members[title], extend=str(path.parent.with_name(directory) / "table.json")
                )
    return members
