"""Statistics, verdicts and regressions: pure functions of finished runs and tables."""
