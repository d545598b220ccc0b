"""`--init`: loading the stored runs that rows start from, and giving the data their alphabet."""

from collections.abc import Mapping
from dataclasses import replace

from charbench.data.corpus import Corpus
from charbench.data.tokenizers import CharacterTokenizer, to_code_points
from charbench.errors import InputError
from charbench.experiment.inputs import ExperimentInputs
from charbench.experiment.plan import PlannedRow, Planner
from charbench.schema.record import RunRecord
from charbench.storage.store import Store
from charbench.text import truncate_text


def load_initial_runs(rows: list[PlannedRow], planner: Planner, store: Store) -> dict[str, RunRecord]:
    """Return the runs that `rows` start from, by id."""
    runs: dict[str, RunRecord] = {}
    for row in rows:
        recipe = planner.build_recipe(row)
        if not (run_id := recipe and recipe.init):
            continue
        if not store.has_run(run_id):
            raise InputError(
                f"--init {run_id!r} is not the id of a run in {store.directory}; "
                "`bench sample MODEL` prints one"
            )
        runs[run_id] = runs.get(run_id) or store.load_run(run_id)
        spec = runs[run_id].spec
        if origin := runs[run_id].origin:
            raise InputError(
                f"--init {run_id} is a result of `bench eval`; its weights are those of {origin}"
            )
        if spec.model != row.variant.model.name:
            raise InputError(
                f"{row.variant.label} cannot start from run {run_id}, which is of {spec.model}; "
                f"write {spec.model}:init={run_id} in place of --init"
            )
        if spec.tokenizer != row.variant.get_run_setting("tokenizer", planner.experiment):
            raise InputError(f"{row.variant.label}: run {run_id} needs --tokenizer {spec.tokenizer}")
    return runs


def adopt_alphabet(inputs: ExperimentInputs, run: RunRecord, store: Store) -> ExperimentInputs:
    """Return `inputs` with the data encoded in the alphabet of `run`, which must include the data's own."""
    tokenizer = CharacterTokenizer(store.load_corpus(run.spec.data).tokenizer.alphabet)
    if missing := "".join(sorted(set(inputs.data.alphabet) - set(tokenizer.alphabet))):
        raise InputError(
            f"--init {run.id}: the data has characters that are not in that run's alphabet: "
            f"{truncate_text(missing, 40)!r}"
        )
    new_tokens = tokenizer.encode_code_points(to_code_points([f"\0{inputs.data.alphabet}"]))
    corpus = inputs.corpus.reencode(
        tokenizer, [new_tokens[split.tokens] for split in inputs.corpus.splits.values()]
    )
    data = replace(
        inputs.data, alphabet=tokenizer.alphabet, vocab_size=corpus.vocab_size, digest=corpus.digest
    )
    return replace(inputs, corpus=corpus, data=data)


def require_same_tokens(runs: Mapping[str, RunRecord], corpora: Mapping[str, Corpus], store: Store) -> None:
    for run in runs.values():
        stored = store.load_corpus(run.spec.data).tokenizer
        if stored.fingerprint != corpora[run.spec.tokenizer].tokenizer.fingerprint:
            raise InputError(
                f"--init {run.id}: that run has other tokens than {run.spec.tokenizer} gives for this data"
            )
