"""Next-character heat maps for the data's bigram counts and for each model with a context of one token."""

from collections.abc import Iterator, Sequence

import altair as alt
import numpy as np

from charbench.data.arrays import Floats
from charbench.data.corpus import Corpus
from charbench.data.tokenizers import ENCODE_CHUNK_SIZE
from charbench.report.charts.plot_area import Chart, make_base_chart
from charbench.report.charts.styles import ChartRow, escape_for_svg

_SIDE_LENGTH, _MIN_CELL_SIZE = 380, 13  # pixels
_LABEL_SIZE = 11.5
_CHARACTER_SYMBOLS = {"\0": "·", " ": "␣", "\n": "¶", "\t": "→"}
_CHARACTER_NAMES = {"\0": "the boundary", " ": "a space", "\n": "a line break", "\t": "a tab"}
_BLUES = ("#f7fbff", "#c6dbef", "#6baed6", "#2171b5", "#08306b")  # ColorBrewer's; Vega's scheme starts darker


def build_heat_maps(rows: Sequence[ChartRow], corpus: Corpus) -> Iterator[Chart]:
    """Yield the data's heat map, then that of each model's best row, then those of the other rows."""
    tables = [(row, table) for row in rows if row.records and (table := row.records[0].next_character)]
    if not tables:
        return
    best_of_model = {row.row.model: row.name for row, _ in reversed(tables)}
    tables.sort(key=lambda pair: pair[0].name not in best_of_model.values())
    tokens = tables[0][1].tokens  # the most frequent in train, so the same for every model
    characters = corpus.tokenizer.decode(np.array(tokens, np.int16))
    names = [_CHARACTER_SYMBOLS.get(character) or escape_for_svg(character) for character in characters]
    shown_count, alphabet_size = len(characters.replace("\0", "")), corpus.vocab_size - 1
    omission_note = (
        f" Only the {shown_count} commonest of {alphabet_size:,} characters are shown."
        if shown_count < alphabet_size
        else ""
    )
    symbol_note = "".join(
        f"; {_CHARACTER_SYMBOLS[character]} is {description}"
        for character, description in _CHARACTER_NAMES.items()
        if character in characters
    )
    caption = f"How often each character follows each other in train{symbol_note}.{omission_note}"
    yield _build_heat_map(
        "next-counts", "The data's counts", caption, compute_bigram_probabilities(corpus, tokens), names
    )
    caption = f"The model's probability of each next character.{omission_note}"
    for number, (row, table) in enumerate(tables, 1):
        yield _build_heat_map(f"next-model-{number}", row.name, caption, np.array(table.probabilities), names)


def compute_bigram_probabilities(corpus: Corpus, tokens: list[int]) -> Floats:
    """Return P(next | previous) in train for `tokens`, with shape (previous, next)."""
    size = len(tokens) + 1
    indexes = np.full(corpus.vocab_size, size - 1, np.int16)  # the last index collects all other tokens
    indexes[tokens] = np.arange(size - 1)
    counts = np.zeros((size, size))
    for chunk in corpus.train.iter_chunks(ENCODE_CHUNK_SIZE):
        pairs = indexes[chunk.gather_contexts(1)[:, 0]] * size + indexes[chunk.tokens]
        repeats = np.repeat(chunk.units.counts, chunk.units.lengths)
        counts += np.bincount(pairs, repeats, size * size).reshape(size, size)
    return (counts / np.maximum(counts.sum(1, keepdims=True), 1))[:-1, :-1]


def _build_heat_map(name: str, title: str, caption: str, probabilities: Floats, names: list[str]) -> Chart:
    """Build a heat map. Cells are keyed by index, as "·" and the boundary have the same label."""
    count = len(names)
    side = max(_SIDE_LENGTH, _MIN_CELL_SIZE * count)
    cell_size = side / count + 1  # cells overlap by 1 pixel, so that no background shows between them
    tooltip = [
        alt.Tooltip("previous_character:N", title="previous character"),
        alt.Tooltip("next_character:N", title="next character"),
        alt.Tooltip("probability:Q", title="probability", format=".3~p"),
    ]
    definition = (
        make_base_chart([{"probability": probabilities.round(6).ravel().tolist()}])
        .add_params(alt.param(name="characters", value=names))
        .transform_flatten(["probability"])
        .transform_window(cell="row_number()")
        .transform_calculate(
            previous=f"floor((datum.cell - 1) / {count})", next=f"(datum.cell - 1) % {count}"
        )
        .transform_calculate(
            previous_character="characters[datum.previous]", next_character="characters[datum.next]"
        )
        .mark_rect(width=cell_size, height=cell_size, aria=False)
        .encode(
            x=alt.X("next:O", title="next character", axis=_make_character_axis()),
            y=alt.Y("previous:O", title="previous character", axis=_make_character_axis()),
            color=_make_color_channel(),
            tooltip=tooltip,
        )
        .properties(width=side, height=side)
    )
    return Chart(name, title, caption, definition, fixed_size=side)


def _make_character_axis() -> alt.Axis:
    return alt.Axis(
        labelExpr="characters[datum.value]",
        labelFontSize=_LABEL_SIZE,
        labelAlign="center",
        labelAngle=0,
        labelPadding=8,
        labelOverlap=False,
        minExtent=16,
        ticks=False,
        domain=False,
        aria=False,
    )


def _make_color_channel() -> alt.Color:
    """Return a square-root color scale, which keeps rare pairs visible."""
    scale = alt.Scale(type="sqrt", domain=[0, 1], range=list(_BLUES), interpolate="rgb")
    legend = alt.Legend(
        title=None,
        values=[0, 0.01, 0.1, 0.3, 0.6, 1],
        format="~g",
        gradientLength=_SIDE_LENGTH,
        gradientThickness=12,
    )
    return alt.Color("probability:Q", scale=scale, legend=legend)
