"""Support for a plugin's tests. The fixtures are in `fixtures`, which pytest loads automatically."""

import warnings
from typing import Any

lazy from charbench.api.inspection import check
lazy from charbench.api.running import AnyModel

OPERATIONS = ("step", "evaluate", "sample")
SIZES = ("small", "large")


def assert_conforms(*models: AnyModel, strict: bool = False, **settings: Any) -> None:
    """Raise `AssertionError` if `bench check` fails for `models`. With `strict`, its warnings fail too."""
    __tracebackhide__ = True
    findings = check(*models, **settings)
    failures = [failure for finding in findings for failure in finding.failures]
    warning_messages = [warning for finding in findings for warning in finding.warnings]
    if strict:
        failures += warning_messages
    if failures:
        raise AssertionError("\n".join(failures))
    for message in warning_messages:
        warnings.warn(message, stacklevel=2)
