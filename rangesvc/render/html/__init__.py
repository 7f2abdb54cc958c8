"""HTML pages that work offline."""

from rangesvc.render.html._advice import advice_section
from rangesvc.render.html._causal import render_causal
from rangesvc.render.html._page import Section
from rangesvc.render.html._report import render_report

__all__ = ["Section", "advice_section", "render_causal", "render_report"]
