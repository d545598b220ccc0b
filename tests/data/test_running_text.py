"""Running text: detection, splitting, batching, and finding the spans that a sample copies."""

import pickle
import random
import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from charbench.data.context_window import ContextWindow
from charbench.data.copy_detection import MIN_COPY_LENGTH, compute_copied_fraction, find_copies
from charbench.data.layouts import SequenceLayout, WindowLayout
from charbench.data.reading.cleaning import LoadedItems, LoadedText
from charbench.data.reading.loading import read_data
from charbench.data.reading.options import ReadOptions
from charbench.data.running_text import RunningText
from charbench.data.split import split_text
from charbench.errors import InputError
from charbench.storage.files import CorruptFileError
from charbench.storage.store import Store
from charbench.training.batches import BatchLoader
from support import NAMES, ROOT, make_dialogue

RNG = random.Random(0)


def make_words(min_count, max_count):
    return " ".join(RNG.choices(NAMES[:300], k=RNG.randint(min_count, max_count)))


def make_sentence():
    return f"{make_words(2, 6)}{RNG.choice(['', '', ','])} {make_words(3, 8)}.".capitalize()


def make_paragraphs():
    return [" ".join(make_sentence() for _ in range(RNG.randint(2, 7))) for _ in range(60)]


def make_lines(make, count=300):
    return "\n".join(make() for _ in range(count)) + "\n"


def make_han_text(length):
    return "".join(RNG.choices("天地人山水日月風雨花鳥", k=length))


TEXTS = {
    "a play": make_dialogue(),
    "a play with no empty lines": make_dialogue().replace("\n\n", "\n"),
    "a script": make_lines(lambda: f"{RNG.choice(['Ann', 'Bo'])}: {make_sentence()}"),
    "a wrapped book": "\n\n".join(textwrap.fill(paragraph, 70) for paragraph in make_paragraphs()),
    "one with indents for empty lines": "\n".join(
        textwrap.fill("  " + paragraph, 60) for paragraph in make_paragraphs()
    ),
    "one with no punctuation": textwrap.fill(make_words(3000, 3000), 80),
    "a paragraph on each line": "\n\n".join(make_paragraphs()),
    "a poem": make_lines(lambda: f"{make_words(3, 6)}\n{make_words(3, 6)}\n{make_words(3, 6)}.\n", 50),
    "wrapped Chinese": textwrap.fill(
        "".join(f"{make_han_text(9)}，{make_han_text(14)}。" for _ in range(200)), 35
    ),
    "one long line": make_words(2000, 2000),
    "one long line with no space": "acgt" * 300_000,
    "a report that is mostly tables": "".join(
        f"{textwrap.fill(paragraph, 60)}\n\n"
        + make_lines(lambda: f"| {make_words(1, 20)} | {make_words(1, 2)} |", 9)
        + "\n"
        for paragraph in make_paragraphs()
    ),
    "notes under headings": make_lines(
        lambda: f"## {make_words(1, 2)}\n- {make_sentence()} {make_words(1, 2)}\n- {make_words(3, 6)}"
    ),
    "a C header": make_lines(lambda: f"#define {make_words(1, 1).upper()} {RNG.randint(0, 99)}"),
    "source code": (ROOT / "harness/charbench/training/trainer.py").read_text(),
}
LISTS = {
    "names": "\n".join(NAMES),
    "double-spaced names": "\n\n".join(NAMES),
    "molecules": make_lines(lambda: "".join(RNG.choices(["C", "(O)", "=", "[nH]", "Cl", "."], k=20))),
    "headlines": make_lines(lambda: make_words(4, 9).title() + RNG.choice(["", "", "", "?", ": Report"])),
    "headlines with empty rows": make_lines(lambda: make_words(4, 9) + RNG.choice(["", "", "", "\n"])),
    "headlines in sections": make_lines(
        lambda: f"# {make_words(1, 2)}\n" + make_lines(lambda: make_words(4, 9), 9), 20
    ),
    "headlines of five words": make_lines(lambda: make_words(5, 5)),
    "headlines with a label": make_lines(lambda: RNG.choice(["Review: ", "Live: ", ""]) + make_words(4, 9)),
    "sentences": make_lines(lambda: make_words(4, 12).capitalize() + "."),
    "sentences with empty rows": make_lines(lambda: make_words(4, 12) + RNG.choice([".", ".", ".\n"])),
    "padded titles": make_lines(lambda: " " * RNG.randint(0, 3) + make_words(3, 5)),
    "sums": make_lines(lambda: f"{RNG.randint(10**14, 10**15)} + {RNG.randint(10**14, 10**15)} = 7"),
}


def read(tmp_path, content, **options):
    path = tmp_path / "data.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_data(str(path), ReadOptions(**options))


@pytest.mark.parametrize("name", TEXTS)
def test_prose_is_loaded_unchanged_and_reported_as_running_text(name, tmp_path):
    loaded = read(tmp_path, TEXTS[name])
    assert isinstance(loaded, LoadedText)
    assert loaded.value == TEXTS[name]
    assert "read as running text, since" in loaded.summary


@pytest.mark.parametrize("name", LISTS)
def test_list_is_detected_as_items(name, tmp_path):
    assert isinstance(read(tmp_path, LISTS[name]), LoadedItems)


def test_ambiguous_file_is_rejected_with_both_flags(tmp_path):
    content = "\n".join(make_paragraphs())
    with pytest.raises(InputError, match=r"--as text.*--as items"):
        read(tmp_path, content)
    assert read(tmp_path, content, form="text").value == content
    assert len(read(tmp_path, content, form="items", column="0").values) == 60


@pytest.mark.parametrize(("ending", "encoding"), [("\r\n", "utf-8-sig"), ("\r", "utf-8"), ("\r\n", "utf-16")])
def test_line_endings_are_normalized_to_one_character(ending, encoding, tmp_path):
    assert read(tmp_path, make_dialogue().replace("\n", ending).encode(encoding)).value == make_dialogue()


@pytest.mark.parametrize(("method", "sizes"), [("in order", [900, 50, 51]), ("ordered", [900, 101, 0])])
def test_text_split_is_ordered_and_lossless(method, sizes):
    text = f" {make_dialogue(999)}\n"
    corpus = split_text(text, method).corpus
    assert [split.token_count for split in corpus.splits.values()] == sizes
    assert (
        "".join(segment for split in corpus.splits.values() for segment in corpus.decode_units(split)) == text
    )


def test_window_advances_by_the_stride_and_scores_only_new_positions():
    sequences = RunningText.from_tokens(np.arange(1, 10, dtype=np.int16)).make_sequences(ContextWindow(4, 2))
    inputs, targets = sequences.gather_padded(np.arange(4), 4)
    assert inputs.tolist() == [[0, 1, 2, 3], [2, 3, 4, 5], [4, 5, 6, 7], [6, 7, 8, 9]]
    assert targets.tolist() == [[1, 2, 3, 4], [-1, -1, 5, 6], [-1, -1, 7, 8], [-1, -1, 9, -1]]


@pytest.mark.parametrize(("characters", "count"), [(150, 1), (900, 8), (55_000, 55), (5_000_000, 100)])
def test_text_is_divided_into_a_bounded_number_of_long_segments(characters, count):
    units = RunningText.from_tokens(np.ones(characters, np.int16)).units
    assert (len(units.lengths), units.lengths.sum()) == (count, characters)


@given(st.integers(2, 3000), st.integers(0, 5))
def test_epoch_of_windows_has_each_token_once_with_its_context(count, seed):
    text = RunningText.from_tokens(np.arange(1, count + 1, dtype=np.int16))
    inputs, targets = BatchLoader(text, WindowLayout(2), count, seed).take(1).batches[0]
    assert sorted(targets[0]) == list(range(1, count + 1))
    assert inputs[0].tolist() == [[max(0, target - 2), target - 1] for target in targets[0]]


def test_windows_are_shuffled_without_an_index_array():
    text = RunningText.from_tokens(np.broadcast_to(np.int16(1), 10**8))
    assert isinstance(WindowLayout(3).build_buckets(text, 8)[0].members, range)
    order = (
        BatchLoader(RunningText.from_tokens(np.arange(1, 30_001, dtype=np.int16)), WindowLayout(0), 3000, 0)
        .take(1)
        .batches[0][1]
    )
    assert abs(np.corrcoef(order[0, 1:], order[0, :-1])[0, 1]) < 0.06
    assert np.histogram(order, 10, (0, 30_000))[0].min() > 240


@given(st.integers(1, 300), st.integers(1, 40), st.integers(0, 50))
def test_pieces_are_contiguous_and_exclude_held_out_tokens(count, length, held_out):
    held_out = min(held_out, count - 1)
    text = RunningText.from_tokens(np.arange(1, count + 1, dtype=np.int16))
    chunk = BatchLoader(text, SequenceLayout(ContextWindow(length, length)), 2 * length, 0, held_out).take(40)
    inputs, targets = (array.ravel() for array in chunk.batches[0])
    assert (chunk.tokens > 0).all()
    assert (inputs[targets >= 0] == targets[targets >= 0] - 1).all()
    assert targets[targets >= 0].min() > held_out


def test_piece_offsets_vary_between_epochs():
    text = RunningText.from_tokens(np.arange(1, 1001, dtype=np.int16))
    inputs, _ = BatchLoader(text, SequenceLayout(ContextWindow(10, 10)), 1000, 0).take(8).batches[0]
    assert len(set(inputs[:, 0, 0] % 10)) > 2


@given(st.integers(0, 10**6))
def test_copy_detection_matches_a_brute_force_search(seed):
    generator = random.Random(seed)
    source = "".join(generator.choices("ab", k=300))
    starts = [generator.randrange(260) for _ in range(4)]
    text = "".join(
        source[start : start + generator.randint(10, 70)] + generator.choice(["", "c"]) for start in starts
    )
    matches = [
        (i, j)
        for i in range(len(text))
        for j in range(i + MIN_COPY_LENGTH, len(text) + 1)
        if text[i:j] in source
    ]
    covered = {index for start, end in matches for index in range(start, end)}

    def to_tokens(string):
        return np.array([ord(character) for character in string], np.int16)

    (copies,) = find_copies(to_tokens(source), [to_tokens(text)])
    assert {index for start, end in copies.spans for index in range(start, end)} == covered
    assert copies.longest == max((end - start for start, end in matches), default=0)
    assert compute_copied_fraction(to_tokens(source), [to_tokens(text)]) == len(covered) / len(text)


def test_a_copy_is_found_across_the_chunks_of_a_long_source():
    source = np.random.default_rng(0).integers(1, 30, 70_000).astype(np.int16)
    (copies,) = find_copies(source, [source[2**15 - 20 : 2**15 + 30]])
    assert (copies.spans, copies.longest) == ([(0, 50)], 50)


def test_stored_text_is_memory_mapped_and_rewritten_if_corrupt(tmp_path):
    corpus, store = split_text(make_dialogue(), "ordered").corpus, Store(tmp_path)
    stored = store.save_corpus(corpus)
    assert len(pickle.dumps(stored)) < 2000
    assert (pickle.loads(pickle.dumps(stored)).train.tokens == corpus.train.tokens).all()
    in_memory_pickle = pickle.dumps(stored.to_in_memory())
    del stored
    for file in tmp_path.glob("data/*.val.npy"):
        file.write_bytes(file.read_bytes()[:-2] + b"\1\1")
    assert (pickle.loads(in_memory_pickle).val.tokens == corpus.val.tokens).all()
    with pytest.raises(CorruptFileError):
        store.load_corpus(corpus.digest)
    assert store.save_corpus(corpus).digest == corpus.digest
