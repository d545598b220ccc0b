"""The results directory. No other package reads or writes it."""
