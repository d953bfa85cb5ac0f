"""Renders a result as terminal text, JSON, Markdown or HTML.

Each format is one module. The plugin finds ``render_json``, ``render_markdown`` and ``render_html``
by the name of the option. ``contents`` chooses what fits in the last two. ``record`` has the lines
on what was judged, and ``problems`` helps to print each problem only once.
"""
