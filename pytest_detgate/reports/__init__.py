"""Renderings of a result: terminal text, JSON, Markdown and HTML."""
