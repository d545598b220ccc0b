"""A data set's own split, from the names of its files or from a column."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from charbench import InputError
from charbench.experiment.dataset import load_data
from charbench.experiment.settings.definitions import Experiment
from data_files import (
    NGRAM_FLAGS,
    format_lines,
    make_parquet,
    make_workbook,
    make_zip,
    write_file,
    write_files,
)
from support import NAMES, get_usage_error, run_to_table

pytestmark = pytest.mark.usefixtures("project")
SPLITS = {"train": NAMES[:60], "val": NAMES[60:70], "test": NAMES[70:90]}
LABELS = ["Train"] * 60 + ["dev"] * 10 + ["test"] * 20
ROWS = list(zip(NAMES, LABELS, strict=False))
RECORDS = [{"text": name, "split": label} for name, label in ROWS]


def load_splits(data, **settings):
    corpus, _ = load_data(Experiment(data=data, **settings), {})
    return {name: set(corpus.decode_units(split)) for name, split in corpus.splits.items()}


def write_shards(names):
    groups = [SPLITS["train"][:30], SPLITS["train"][30:], SPLITS["val"], SPLITS["test"]]
    files = {name: format_lines("{word}", group) for name, group in zip(names, groups, strict=True) if name}
    write_files({f"test/{name}": content for name, content in files.items()} | {"train.zip": make_zip(files)})


@pytest.mark.parametrize(
    "names",
    [
        [
            f"data/{name}-of-00002.txt"
            for name in ("train-00000", "train-00001", "validation-00000", "test-00000")
        ],
        ["train/test_1.txt", "train/2.txt", "dev/1.txt", "test/1.txt"],
        ["eval.train1.txt", "eval.train2.txt", "eval.valid.txt", "eval.test.txt"],
        ["split=train/part-0", "split=train/part-1", "split=val/part-0", "split=test/part-0"],
        ["TrainingSet.txt", "MoreTraining.txt", "VAL.txt", "testset.txt"],
    ],
)
def test_file_names_give_the_split(names):
    write_shards(names)
    assert (
        load_splits("test")
        == load_splits("train.zip")
        == {name: set(items) for name, items in SPLITS.items()}
    )


@pytest.mark.parametrize(
    "names",
    [
        ["train-0.txt", "train-1.txt", "train-2.txt", "train-3.txt"],
        ["constraint.txt", "trains.txt", "valley.txt", "contest.txt"],
        ["train.py", "model.py", "eval.py", "test_model.py"],
    ],
)
def test_other_names_give_no_split(names):
    write_shards(names)
    assert [len(items) for items in load_splits("test", form="items").values()] == [72, 9, 9]


TABLES = {
    "a.csv": lambda: "text;SPLIT\n" + "".join(f"{name};{label}\n" for name, label in ROWS) + ";\n",
    "a.jsonl": lambda: "\n".join(map(json.dumps, RECORDS)),
    "columns.json": lambda: json.dumps({"text": NAMES[:90], "set": LABELS}),
    "keys.json": lambda: json.dumps(
        {key: [{"text": name} for name in names] for key, names in SPLITS.items()}
    ),
    "a.parquet": lambda: make_parquet(text=NAMES[:90], data_split=LABELS),
    "a.xlsx": lambda: make_workbook(one=[["text", "partition"], *ROWS]),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_column_gives_the_split_of_items_and_of_text(name):
    write_file(name, TABLES[name]())
    assert load_splits(name, column="text") == {split: set(items) for split, items in SPLITS.items()}
    corpus, _ = load_data(Experiment(data=name, column="text", form="text"), {})
    texts = {split: corpus.tokenizer.decode(tokens.tokens) for split, tokens in corpus.splits.items()}
    assert texts == {split: format_lines("{word}", items) for split, items in SPLITS.items()}


def test_a_missing_val_comes_from_train_and_never_from_test():
    @given(st.permutations(ROWS), st.integers(0, 60))
    def check_splits(rows, repeat_count):
        rows = [row for row in rows + ROWS[:repeat_count] if row[1] != "dev"]
        splits = load_splits(
            write_file("a.csv", "\n".join(map(",".join, [("text", "split"), *rows]))), column="text"
        )
        assert splits["test"] == set(SPLITS["test"])
        assert splits["train"] | splits["val"] == set(SPLITS["train"])
        assert (len(splits["train"]), len(splits["val"])) == (54, 6)

    check_splits()
    write_shards(["train-0.txt", "train-1.txt", None, "test.txt"])
    corpus, _ = load_data(Experiment(data="test", form="text"), {})
    train, val, test = (corpus.tokenizer.decode(split.tokens) for split in corpus.splits.values())
    assert (train + val, test) == tuple(format_lines("{word}", SPLITS[name]) for name in ("train", "test"))
    assert len(val) == pytest.approx(len(train) / 19, abs=1)


def test_a_column_that_only_has_the_name_is_ignored_unless_it_is_requested():
    write_file("a.csv", "text,split\n" + format_lines("{word},{n}:1"))
    assert len(load_splits("a.csv", column="text")["train"]) == 32
    with pytest.raises(InputError, match=r"'split' holds '900:1'.* and not train with val or test"):
        load_splits("a.csv", column="text", split_column="split")


def test_the_command_reports_and_repeats_the_split():
    write_file("d/a.csv", "text,role\n" + "".join(f"{name},{label}\n" for name, label in ROWS))
    flags = (*NGRAM_FLAGS, "--data", "d", "--include", "*.csv", "--include", "b", "--column", "text")
    table = run_to_table(*flags, "--split-column", "role")
    assert table["data"]["part_items"] == {"train": 60, "val": 10, "test": 20}
    assert "val by 'dev' in 'role'" in table["data"]["sources"][1]
    assert run_to_table(*shlex.split(table["command"])[2:])["data"] == table["data"]
    assert "leave out one" in get_usage_error("run", *flags, "--split-column", "role", "--split", "ordered")
