"""Showing reports: on a terminal, as a page, as tables and as a figure."""

from desenat_integrations._support.table import Table
from desenat_integrations.report.clouds import draw_cloud
from desenat_integrations.report.forms import print_reports, write_mistakes, write_reports
from desenat_integrations.report.page import Section

__all__ = ["Section", "Table", "draw_cloud", "print_reports", "write_mistakes", "write_reports"]
