"""Renders a result as terminal text, JSON, Markdown or HTML.

Each format is one module. The plugin finds ``render_json``, ``render_markdown`` and
``render_html`` by the name of the option. ``contents.py`` chooses what fits in the last two.
All of them take the lines on what was judged from ``record.py``, and ``problems.py`` lets them
print each problem once.
"""
