"""Rendering only: text tables, the HTML page and its charts."""
