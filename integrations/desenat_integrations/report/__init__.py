"""Showing reports: on a terminal, and as HTML, Markdown, LaTeX, CSV or JSON."""

from desenat_integrations.report.clouds import draw_cloud
from desenat_integrations.report.forms import print_reports, write_reports
from desenat_integrations.report.page import Section
from desenat_integrations.report.table import Table

__all__ = ["Section", "Table", "draw_cloud", "print_reports", "write_reports"]
