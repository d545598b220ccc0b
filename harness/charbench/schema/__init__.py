"""The data classes that are passed between packages and stored. Each field is declared once, here."""
