"""The reports in a run's folder."""

import re
from pathlib import Path

from desenat_integrations._support.files import PathLike
from desenat_integrations.evaluation.report import Report


def report_path(run: PathLike, report: Report) -> Path:
    """Where a report lies in its run. Only a repeat of the same test has the same name."""
    test = report.conditions
    parts = [test.benchmark, test.origin, *([] if test.seed is None else [f"seed{test.seed}"])]
    parts += [test.fingerprint[:8], f"{test.protocol}_protocol", *["partial"] * report.partial]
    parts += [re.sub(r"\W+", "_", change) for change in report.test_time]
    return Path(run) / "reports" / f"{'-'.join(parts)}.json"


def load_reports(run: PathLike) -> list[Report]:
    """A run's reports: the official protocol first, and test-time variants after the plain model.

    Of those that differ only in their shapes, as after an edit of the test split, the latest is first.
    """

    def place(path: Path) -> tuple:
        report = reports[path]
        test = report.conditions
        kind = test.protocol != "official", report.test_time, test.benchmark, test.origin, test.seed or 0
        return *kind, -path.stat().st_mtime_ns, path

    reports = {path: Report.load(path) for path in (Path(run) / "reports").glob("[!.]*.json")}
    return [reports[path] for path in sorted(reports, key=place)]
