"""An experiment's settings, which define the command's flags, the config keys and the API's keywords."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal, get_args, get_origin

from msgspec import Meta

from charbench import limits
from charbench.contract import Value
from charbench.errors import InputError
from charbench.schema.flags import Flag, define_flag
from charbench.schema.recipe import RECIPE_SETTINGS, Recipe
from charbench.schema.spec import DEFAULT_TOKENIZER

PositiveInt = Annotated[int, Meta(ge=1, le=10**12)]
NonNegativeInt = Annotated[int, Meta(ge=0, le=10**7)]
BlockSize = Annotated[int, Meta(ge=1, le=limits.MAX_CONTEXT)]
Seconds = Annotated[float, Meta(gt=0, le=1e6)]
Names = tuple[str, ...]
DataSource = str | Names | None  # a path or a data set's name, several as `Paths`, or the items themselves
Datasets = tuple[str | Mapping[str, Any], ...]  # each is a path or a name, or some settings with `data`
Format = Literal["table", "markdown", "csv", "json", "latex"]

COMMA_LIST_SETTINGS = ("budget", "match_params", "train_fraction", "device", "columns")
READING_SETTINGS = (
    "include",
    "column",
    "separator",
    "encoding",
    "skip_rows",
    "lowercase",
    "sheet",
    "no_header",
)
DATA_SETTINGS = ("data", "form", *READING_SETTINGS, "split", "split_column", "train", "val", "test")
DATASET_SETTINGS = (*DATA_SETTINGS, "block", "stride", "budget", "name")
"""The settings that each data set of a suite may have for itself."""
RUN_SETTINGS = ("tokenizer", "threads", "precision")
"""Like the recipe's settings, these may be written after a model's name."""

AUTO_SEEDS = (3, 6, 12)
"""The seed counts of --seeds auto. A row moves to the next count while its verdict needs more seeds."""

_SIZE_PATTERN = re.compile(r"(?P<number>[0-9]{1,13}(?:\.[0-9]{1,9})?)(?P<prefix>[km]?)")


@dataclass(frozen=True)
class Experiment:
    """The settings of one `bench run`. Each field made by `define_flag` is a flag, in this order."""

    models: Names = define_flag("Names and variants.", default=())
    all: bool = define_flag("Run every model that is installed or given with --plugin.", default=False)
    plugin: Names = define_flag(
        "Load a Python file as a plugin. Repeat it for several.", "FILE.py", default=()
    )
    data: DataSource = define_flag(
        "What to learn from: a text, a list, a table (CSV, TSV, JSON, Parquet, xlsx), a directory or a zip "
        "of those, or a data set's name. Repeat it for several, or use - for standard input. Default: the "
        "embedded first names.",
        "FILE|NAME",
        default=None,
    )
    form: Literal["items", "text"] | None = define_flag(
        "Whether the data is a list of items or one running text. Default: it is detected.",
        default=None,
    )
    include: Names = define_flag(
        "Read only these files of a directory or a zip, such as '*.py'. It can be repeated.",
        "GLOB",
        default=(),
    )
    separator: str | None = define_flag(
        "What stands between items of several lines in a text file, such as %. blank is an empty line.",
        "TEXT|blank",
        default=None,
    )
    column: str | None = define_flag(
        "The column that holds the items, by name or by number. 0 takes whole lines.", "NAME|N", default=None
    )
    sheet: str | None = define_flag("The workbook's sheet that holds the items.", "NAME", default=None)
    no_header: bool = define_flag("The table's first row is data too.", default=False)
    encoding: str | None = define_flag(
        "The file's text encoding. Default: it is detected.", "NAME", default=None
    )
    skip_rows: NonNegativeInt = define_flag("Skip this many rows at the top of the file.", "N", default=0)
    lowercase: bool = define_flag("Put the data in lower case.", default=False)
    split: Literal["distinct", "lecture", "ordered"] | None = define_flag(
        "How to cut the data into train, val and test. distinct (the default) is 80/10/10 with no item on "
        "two sides; lecture shuffles lines as the makemore lectures do; ordered is the first 80% against "
        "the rest. Running text is cut 90/5/5 in order, or 90/10 with ordered. Without this flag, the "
        "data's own split is used if it has one.",
        default=None,
    )
    split_column: str | None = define_flag(
        "The column that assigns each row to train, val or test. Default: one with a name such as split.",
        "NAME|N",
        default=None,
    )
    train: DataSource = define_flag("The training data of your own split.", "FILE", default=None)
    val: DataSource = define_flag("The validation data of your own split.", "FILE", default=None)
    test: DataSource = define_flag("The test data of your own split, if it has any.", "FILE", default=None)
    dataset: Datasets = define_flag(
        "Run the whole study on this data by itself. Repeat it for a suite, which ranks the models over all "
        "of them.",
        "FILE|NAME",
        default=(),
    )
    train_fraction: Names = define_flag(
        "Train on these nested fractions of train, such as 0.1,0.3,1. Each gets its own rows and verdicts.",
        "F[,F]",
        default=(),
    )
    block: BlockSize | None = define_flag(
        "For running text: the maximum context, in characters, when a sequence model is scored. "
        "Default: 256.",
        "N",
        default=None,
    )
    stride: BlockSize | None = define_flag(
        "For running text: how far that block moves each time. Default: half of it.", "N", default=None
    )
    tokenizer: str = define_flag(
        "How the data is cut into tokens: chars, bytes or one from a plugin. Losses and budgets stay by the "
        "character.",
        "NAME",
        default=DEFAULT_TOKENIZER,
    )
    budget: Names = define_flag(
        "How much each model trains, such as 12epochs, 2Mtokens, 200000steps, 30s or 500Gflops. Each budget "
        "gets its own rows. Default: it follows the size of the data.",
        "B[,B]",
        default=(),
    )
    recipe: Literal["default", "lecture"] = define_flag(
        "A preset for the training flags that follow. lecture is the makemore lectures' SGD.",
        default="default",
    )
    recipe_settings: Mapping[str, Value] = field(default_factory=dict)  # the flags of `Recipe` that are given
    seeds: PositiveInt | Literal["auto"] = define_flag(
        f"How many times each row is run, each time with another seed. auto starts with {AUTO_SEEDS[0]}, and "
        f"gives up to {AUTO_SEEDS[-1]} to the rows whose verdict needs them.",
        "N|auto",
        default=3,
    )
    samples: NonNegativeInt | None = define_flag(
        "How many samples each run draws, to measure overlap. Default: 2000 items, or fewer if they "
        "average over 100 characters; or 20 passages of running text.",
        "N",
        default=None,
    )
    match_params: Names = define_flag(
        "Set each model's width so that it has about N parameters, such as 22400 or 8K,30K,100K. Each size "
        "gets its own rows and verdicts.",
        "N[,N]",
        default=(),
    )
    tune: NonNegativeInt | Literal["auto"] = define_flag(
        "auto finds each row's learning rate with a few short trials. N tries that many settings at full "
        "length, options too, and keeps the best on val. 0 takes the rates that each plugin states.",
        "auto|0|N",
        default="auto",
    )
    device: Names = define_flag(
        "Where to train: cpu, cuda, cuda:N, mps or another of torch's devices. Each gets its own rows. "
        "Without an N, several GPUs of one model share the runs.",
        "D[,D]",
        default=("cpu",),
    )
    engine: Literal["auto", "eager", "compiled"] = define_flag(
        "How a training step runs. auto compiles it when the budget is long enough to repay the build.",
        default="auto",
    )
    threads: Annotated[int, Meta(ge=1, le=1024)] = define_flag(
        "How many cores each run gets. More than one helps only large models.", "N", default=1
    )
    precision: Literal["float32", "bfloat16"] = define_flag(
        "The type of the matrix products in training. Scoring is always in float32.", default="float32"
    )
    jobs: PositiveInt | None = define_flag(
        "The maximum number of parallel runs. Default: as many as there are cores for.", "N", default=None
    )
    timeout: Seconds | None = define_flag(
        "Stop a run that takes longer than this, its build included.", "SECONDS", default=None
    )
    checkpoint_every: Seconds = define_flag(
        "Save each run after this many seconds of training, so that the same command can continue it.",
        "SECONDS",
        default=60,
    )
    scheduler: str | None = define_flag("Run on the Dask cluster at this address.", "ADDRESS", default=None)
    out: str = define_flag("The directory in which runs and tables are stored.", "DIR", default="results")
    name: str | None = define_flag(
        "Name the table. The name then stands for it wherever a table is taken.", "NAME", default=None
    )
    extend: str | None = define_flag(
        "Run this stored table again, with more models or other flags. Only what is new is trained.",
        "TABLE",
        default=None,
    )
    force: bool = define_flag("Train again even if a run is stored. The stored run is kept.", default=False)
    baseline: str | None = define_flag(
        "Compare every row with this model or variant alone, as in an ablation. Rows keep their order.",
        "MODEL",
        default=None,
    )
    columns: Names = define_flag(
        "Choose the table's columns. A wrong name lists them all.", "C[,C]", default=()
    )
    label: Names = define_flag(
        "Show a model or a variant under another name, as in 'mlp:context=8=Wide MLP'. It can be repeated.",
        "ROW=NAME",
        default=(),
    )
    format: Format = define_flag("The format of the output.", default="table")

    @property
    def sizes(self) -> list[int]:
        """The distinct parameter counts of --match-params, in ascending order."""
        return sorted(set(map(parse_size, self.match_params)))

    @property
    def train_fractions(self) -> list[float]:
        """The distinct values of --train-fraction, in ascending order."""
        return sorted(set(map(parse_fraction, self.train_fraction))) or [1.0]

    @property
    def seed_counts(self) -> tuple[int, ...]:
        """The seed counts that a row may have, in ascending order."""
        return AUTO_SEEDS if self.seeds == "auto" else (self.seeds,)

    @property
    def full_trials(self) -> int:
        """The N of --tune N, or 0 for --tune auto."""
        return 0 if self.tune == "auto" else self.tune

    def get_setting(self, name: str) -> Any:
        """Return the value of any setting in `SETTINGS`. An unset recipe setting is None."""
        return self.recipe_settings.get(name) if name in RECIPE_SETTINGS else getattr(self, name)


def parse_size(text: str) -> int:
    match = _SIZE_PATTERN.fullmatch(text.lower().replace("_", ""))
    size = float(match["number"]) * {"": 1, "k": 1e3, "m": 1e6}[match["prefix"]] if match else 0
    if not 1 <= size <= 1e12:
        raise InputError(f"--match-params cannot be {text!r}: expected a number such as 22400 or 30K")
    return round(size)


def parse_fraction(text: str) -> float:
    with suppress(ValueError):
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 < fraction <= 1:
            return fraction
    raise InputError(
        f"--train-fraction cannot be {text!r}: expected a number above 0 and up to 1, such as 0.3"
    )


@dataclass(frozen=True)
class Setting:
    name: str
    type: Any
    default: Any
    help: str
    metavar: str | None

    @property
    def key(self) -> str:
        """The setting's key in a config file."""
        return "as" if self.name == "form" else self.name

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")

    @property
    def choices(self) -> tuple[str, ...]:
        for alternative in (self.type, *get_args(self.type)):
            if get_origin(alternative) is Literal:
                return get_args(alternative)
        return ()


def _iter_settings() -> Iterator[Setting]:
    for experiment_field in fields(Experiment):
        if "flag" in experiment_field.metadata:
            flag: Flag = experiment_field.metadata["flag"]
            yield Setting(
                experiment_field.name,
                experiment_field.type,
                experiment_field.default,
                flag.help,
                flag.metavar,
            )
        else:  # `recipe_settings` expands to the recipe's flags, for which None selects the preset's value
            for recipe_field in fields(Recipe):
                if recipe_field.name in RECIPE_SETTINGS:
                    flag = recipe_field.metadata["flag"]
                    accepted_type = (flag.accepts or recipe_field.type) | None  # type: ignore[operator]
                    yield Setting(recipe_field.name, accepted_type, None, flag.help, flag.metavar)


SETTINGS = {setting.name: setting for setting in _iter_settings()}


def normalize_setting_name(key: str) -> str:
    """Return the setting's name for a config key or flag. `as` is a Python keyword, so it maps to `form`."""
    return "form" if key == "as" else key.replace("-", "_")
