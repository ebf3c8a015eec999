"""The reports in a run's folder."""

import re
from pathlib import Path

from desenat_integrations._files import PathLike
from desenat_integrations.evaluation.report import Report


def report_path(run: PathLike, report: Report) -> Path:
    """Where a report lies in its run. Only a repeat of the same test has the same name."""
    test = report.conditions
    parts = [test.benchmark, test.origin, *([] if test.seed is None else [f"seed{test.seed}"])]
    parts += [test.fingerprint[:8], f"{test.protocol}_protocol", *["partial"] * report.partial]
    parts += [re.sub(r"\W+", "_", change) for change in report.test_time]
    return Path(run) / "reports" / f"{'-'.join(parts)}.json"


def load_reports(run: PathLike) -> list[Report]:
    """A run's reports: the official protocol first, and test-time variants after the plain model."""
    reports = [Report.load(path) for path in sorted((Path(run) / "reports").glob("[!.]*.json"))]
    return sorted(reports, key=lambda report: (report.conditions.protocol != "official", report.test_time))
