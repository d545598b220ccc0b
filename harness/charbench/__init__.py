"""Which character-level language model is really better, and at what cost?

Names are imported on first use, so `import charbench` costs almost nothing and never imports torch.
"""

lazy from charbench.api.difference import diff as diff
lazy from charbench.api.evaluation import evaluate as evaluate
lazy from charbench.api.inspection import check as check
lazy from charbench.api.inspection import describe as describe
lazy from charbench.api.regression import regress as regress
lazy from charbench.api.reporting import write_report as write_report
lazy from charbench.api.results import Results as Results
lazy from charbench.api.running import run as run
lazy from charbench.api.stored import compare as compare
lazy from charbench.api.stored import load_model as load_model
lazy from charbench.api.suites import SuiteResults as SuiteResults
lazy from charbench.api.suites import load_suite as load_suite
lazy from charbench.api.tables import list_tables as list_tables
lazy from charbench.api.tables import load_results as load_results
lazy from charbench.api.tables import load_runs as load_runs
lazy from charbench.contract import Evidence as Evidence
lazy from charbench.contract import Model as Model
lazy from charbench.contract import Range as Range
lazy from charbench.contract import Role as Role
lazy from charbench.contract import RunEvent as RunEvent
lazy from charbench.contract import Slot as Slot
lazy from charbench.errors import InputError as InputError
lazy from charbench.hookspecs import hookimpl as hookimpl
lazy from charbench.training.torch_internals import foreach as foreach
