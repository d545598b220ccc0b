from typing import Any

import click

from charbench.cli.flags import DATA_FLAGS, add_flags, drop_unset
from charbench.cli.output import print_records
lazy from charbench.api.inspection import check
lazy from charbench.report.terminal import wrap_lines


@click.command("check", short_help="Find the mistakes that give a plausible but wrong loss.")
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@add_flags("plugin", "device", "timeout", *DATA_FLAGS)
@add_flags("format", defaults=True)
def command(models: tuple[str, ...], format: str, **settings: Any) -> int:
    """Find the mistakes that give a plausible but wrong loss, such as a model that sees the future.

    Each model trains for a few steps and is then audited as a real run is. If you name no model, all are
    checked. The exit status is 1 if any fails.

    \b
    Example:
      bench check bag --plugin bag.py
    """
    findings = check(*models, **drop_unset(settings))
    rows = []
    for finding in findings:
        rows += [(finding.model, "FAILED", text) for text in finding.failures]
        rows += [(finding.model, "warning", text) for text in finding.warnings]
        if not finding.failures and not finding.warnings:
            rows.append((finding.model, "ok", ""))
    if format == "table":
        click.echo(wrap_lines([f"{result:8}{text or model}" for model, result, text in rows], indent=8))
    else:
        print_records(("model", "result", "message"), rows, format)
    return 1 if any(finding.failures for finding in findings) else 0
