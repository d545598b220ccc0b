"""Charts of the loss against model size, compute, block and learning rate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from charbench.report.charts.axes import make_log_axis, make_loss_axis
from charbench.report.charts.legends import Legend
from charbench.report.charts.losses import format_loss_title, make_loss_point
from charbench.report.charts.plot_area import Chart, PlotArea, Points, make_loss_area
from charbench.report.charts.styles import (
    MAX_STYLES,
    ChartRow,
    SeriesStyle,
    assign_styles,
    build_chart_rows,
    escape_for_svg,
    get_row_styles,
)
from charbench.schema.table import Row, Table
from charbench.text import format_compact

_MAX_TRIAL_LOSS_GAP = 0.25  # nats above a row's best trial; worse trials are clipped
_SCALING_CAPTION = (
    "A line for each architecture. Both axes are logarithmic, and a bar is the spread over seeds."
)
_COST_LABELS = {"params": "parameters", "flops": "training FLOPs", "train_fraction": "fraction of train"}


def build_scaling_charts(table: Table) -> Iterator[Chart]:
    """Yield charts of the loss against the training data, parameters and compute.

    The last two are of the largest fraction of train: at each budget, and at each size.
    """
    split, fractions = table.judged_on, table.train_fractions
    all_rows = [row for row in table.rows if getattr(row, f"{split}_loss")]
    styles = assign_styles(
        escape_for_svg(row.architecture) for row in all_rows if row.size or row.budget or len(fractions) > 1
    )
    rows = [row for row in all_rows if row.train_fraction == fractions[-1]]
    budgets = [
        budget for budget in table.budgets if len(fractions) == 1 or any(row.budget == budget for row in rows)
    ]
    if len(fractions) > 1 and all_rows:
        # Of several sizes and budgets, the best row stands for its architecture.
        ranked = sorted(all_rows, key=table.judged_loss, reverse=True)
        best_rows = list({(row.architecture, row.train_fraction): row for row in ranked}.values())
        yield _build_scaling_chart(
            best_rows, "train_fraction", 1, "Loss against training data", split, styles
        )
    for chart_number, budget in enumerate(budgets if len(table.sizes) > 1 else [], 1):
        if sized := [row for row in rows if row.size and row.params and row.budget in (budget, None)]:
            yield _build_scaling_chart(
                sized, "params", chart_number, f"Loss against size, at {budget}", split, styles
            )
    for chart_number, size in enumerate((table.sizes or [None]) if len(budgets) > 1 else [], 1):
        if counted := [row for row in rows if row.budget and row.flops and row.size == size]:
            title = "Loss against compute" + (f", at {format_compact(size)} parameters" if size else "")
            yield _build_scaling_chart(counted, "flops", chart_number, title, split, styles)


def _build_scaling_chart(
    rows: list[Row], cost: str, chart_number: int, title: str, split: str, styles: Mapping[str, SeriesStyle]
) -> Chart:
    points: Points = [
        make_loss_point(row, split, escape_for_svg(row.architecture), getattr(row, cost)) for row in rows
    ]
    x = make_log_axis(_COST_LABELS[cost], [point["x"] for point in points])
    area = make_loss_area(x, format_loss_title(split), points, styles)
    visible_losses = [
        point[bound] for point in points for bound in ("low", "high") if point[bound] <= area.y.domain[1]
    ]
    area = replace(
        area,
        y=replace(make_log_axis(area.y.title, visible_losses), tooltip_expression=area.y.tooltip_expression),
    )
    layers = [area.draw_lines(points), area.draw_error_bars(points), area.draw_markers(points, size=60)]
    return area.build_chart(
        (f"scaling-{cost.replace('_', '-')}-{chart_number}", title, _SCALING_CAPTION), layers, points
    )


def build_block_charts(table: Table, plotted_rows: Sequence[ChartRow]) -> Iterator[Chart]:
    """Yield a chart of the loss against the block, for each data set of `bench eval --block A,B`."""
    targets = table.evaluation.all_targets if table.evaluation else []
    # The plotted rows come first, so that they keep their styles.
    all_rows = [*(row.row for row in plotted_rows), *(row for row in table.rows if row.error)]
    rows = build_chart_rows([(row, []) for row in all_rows[:MAX_STYLES]])
    for chart_number, data in enumerate(dict.fromkeys(target.data for target in targets), 1):
        points: Points = [
            {"row": row.name, "x": target.block, "y": cell.val_loss}
            for row in rows
            for target, cell in zip(targets, row.row.evaluations, strict=True)
            if target.data == data and cell.val_loss is not None
        ]
        if len(blocks := {point["x"] for point in points}) > 1:
            x = make_log_axis("characters in a block", list(blocks))
            area = make_loss_area(x, format_loss_title("val"), points, get_row_styles(rows))
            caption = "A line ends at the longest block that its model can take."
            heading = f"loss-block-{chart_number}", f"Loss against the block, on {data}", caption
            yield area.build_chart(
                heading, [area.draw_lines(points), area.draw_markers(points, size=60)], points
            )


def build_lr_search_charts(rows: Sequence[ChartRow]) -> Iterator[Chart]:
    by_row = [(row, _compute_trial_points(row)) for row in rows]
    searched = [(row, points) for row, points in by_row if len({point["x"] for point in points}) > 1]
    if not searched:
        return
    points = [point for _, row_points in searched for point in row_points]
    max_gap = min(_MAX_TRIAL_LOSS_GAP, max(point["y"] for point in points))
    area = PlotArea(
        make_log_axis("learning rate", [point["x"] for point in points]),
        make_loss_axis("loss above the row's best trial", [0, max_gap]),
        Legend(get_row_styles(row for row, _ in searched)),
    )
    layers = [area.draw_markers(points, size=60)]
    if not any(row.row.tuned for row, _ in searched):  # tuned trials also differ in other settings
        layers.insert(0, area.draw_lines(points))
    caption = f"A trial that failed, or is over {_MAX_TRIAL_LOSS_GAP} above the best, is in the list below."
    yield area.build_chart(("trials", "Loss against the learning rate", caption), layers, points)


def _compute_trial_points(row: ChartRow) -> Points:
    finished = [
        (trial.settings["lr"], trial.loss)
        for trial in row.row.trials
        if trial.loss is not None and "lr" in trial.settings
    ]
    best = min((loss for _, loss in finished), default=0.0)
    return [{"row": row.name, "x": lr, "y": loss - best} for lr, loss in finished]
