"""Results as single HTML files that work offline. Importing this needs Plotly.

`render_report` shows a whole job under its explanation, with any more `Section`s, such as `advice_section`'s.
`render_causal` shows causal curves. The scripts and the style lie beside the code that embeds them.
"""

from rangesvc.render.html._advice import advice_section
from rangesvc.render.html._causal import render_causal
from rangesvc.render.html._page import Section
from rangesvc.render.html._report import render_report

__all__ = ["Section", "advice_section", "render_causal", "render_report"]
