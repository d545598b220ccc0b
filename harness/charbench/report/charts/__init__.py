"""The report's charts. Each is one Vega-Lite definition, from which both the page and the files are drawn.

Users' text goes into a definition only as values: of the data, of a scale's domain or of a parameter. Vega
would read it as code in an expression, a field's name or a `sort`.
"""
