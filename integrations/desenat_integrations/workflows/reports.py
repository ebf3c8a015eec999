"""The reports in a run's folder."""

import hashlib
import json
import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from desenat_integrations._support.files import PathLike
from desenat_integrations._support.names import check_name
from desenat_integrations.benchmarks import find_benchmark
from desenat_integrations.benchmarks.registry import ALL_BENCHMARKS
from desenat_integrations.evaluation import Report
from desenat_integrations.runs import Run, open_run
from desenat_integrations.runs.folder import RECORD
from desenat_integrations.runs.pretrained_models import pretrained_name


def about_run(run: Run, test_data: Path | None = None) -> dict[str, str]:
    """What a page says of a run. Data is named without its path, as pages are passed around."""
    settings = run.settings
    about = {"dataset": Path(settings.data).name, "method": settings.method, "backbone": settings.model}
    about["track"] = run.track
    if settings.init is not None:
        about["method"] += f", after {Path(settings.init).name}"
    if test_data is not None and test_data.resolve() != Path(settings.data):
        about["tested on"] = test_data.resolve().name
    return about


def report_path(run: PathLike, report: Report) -> Path:
    """Where a report lies in its run. Only a repeat of the same test has the same name."""
    test = report.conditions
    parts = [test.benchmark, test.origin, *([] if test.seed is None else [f"seed{test.seed}"])]
    parts += [] if test.generator in (None, 1) else [f"version{test.generator}"]
    identity = json.dumps([test.fingerprint, test.subset_of, report.test_time, [*report.predictions]])
    parts += [hashlib.sha256(identity.encode()).hexdigest()[:8], f"{test.protocol}_protocol"]
    parts += ["partial"] * report.partial + [re.sub(r"\W+", "_", change) for change in report.test_time]
    return Path(run) / "reports" / f"{'-'.join(parts)}.json"


def load_reports(run: PathLike) -> list[Report]:
    """A run's reports: the default protocol first, and test-time variants and subsets after the others.

    Evaluations that scored different sets of one test become one report. Of those that differ only in their
    shapes, as after an edit of the test split, the latest is first.
    """

    def place(report: Report) -> tuple:
        test = report.conditions
        kind = bool(test.subset_of), test.protocol in ("paper", "paconv"), report.test_time
        return *kind, test.benchmark, test.origin, test.seed or 0

    reports: list[Report] = []
    paths = (Path(run) / "reports").glob("[!.]*.json")
    for earlier in map(Report.load, sorted(paths, key=lambda path: (-path.stat().st_mtime_ns, path))):
        for index, report in enumerate(reports):
            if _agree(report, earlier):
                reports[index] = _joined(report, earlier)
                break
        else:
            reports.append(earlier)
    return sorted(reports, key=place)


def _agree(report: Report, other: Report) -> bool:
    shared = report.predictions.keys() & other.predictions.keys()
    return (report.conditions, report.test_time) == (other.conditions, other.test_time) and all(
        np.array_equal(report.predictions[name], other.predictions[name]) for name in shared
    )


def _joined(report: Report, earlier: Report) -> Report:
    by_set = ("predictions", "point_counts", "examples", "example_parts", "other_scores")
    joined = {name: getattr(earlier, name) | getattr(report, name) for name in by_set}
    if joined["other_scores"].keys() != joined["predictions"].keys():
        joined["other_scores"] = {}
    return replace(report, **joined, explained=report.explained or earlier.explained)


def gather(
    runs: list[Path], baseline: Path | None, benchmark: str | None
) -> tuple[list[Report], list[Report]]:
    """All the reports, and those among them that are the baseline's."""
    sources = {path.resolve(): path for path in filter(None, [baseline, *runs])}
    found = {home: open_reports(path, benchmark) for home, path in sources.items()}
    titles = [title for reports in found.values() for title in {report.title for report in reports}]
    for home, reports in found.items():
        # Such as a/seed0 beside b/seed0: their paths tell them apart.
        if any(titles.count(report.title) > 1 for report in reports):
            found[home] = [replace(report, name=str(sources[home])) for report in reports]
    everything = [report for reports in found.values() for report in reports]
    baselines = found[baseline.resolve()] if baseline else []
    taken = {report.conditions for report in baselines}
    for test in dict.fromkeys(report.conditions for report in everything):
        if baselines and test not in taken:
            warnings.warn(f"the baseline {baseline} has no report on {test}", stacklevel=1)
    return everything, baselines


def open_reports(path: Path, benchmark: str | None) -> list[Report]:
    """A run's reports, or a saved one. With a `benchmark`, only those on it."""
    if not (path.exists() or pretrained_name(path)):
        raise FileNotFoundError(f"there is no run or report at {path}")
    if not path.is_file():
        # First, as the run names any task of the user's. A report from Python may not say what was trained.
        about = about_run(open_run(path)) if pretrained_name(path) or (path / RECORD).is_file() else {}
        reports = [
            replace(report, name=path.resolve().name, about=about | report.about)
            for report in load_reports(path)
        ]
        _warn_of_other_shapes(path, reports)
    else:
        reports = [Report.load(path)]
    if benchmark is not None and ":" in benchmark:
        benchmark = find_benchmark(benchmark).name
    elif benchmark is not None:
        check_name(
            "benchmark", benchmark, ALL_BENCHMARKS | {report.conditions.benchmark: None for report in reports}
        )
    reports = [report for report in reports if benchmark in (None, report.conditions.benchmark)]
    if not reports:
        which = "" if benchmark is None else f" on {benchmark}"
        raise ValueError(f"{path} has no report{which}: `desenat evaluate` makes one")
    return reports


def _warn_of_other_shapes(run: Path, reports: list[Report]) -> None:
    tests = {(one.conditions, one.about.get("tested on")) for one in reports if not one.conditions.subset_of}
    if len({(test.benchmark, test.source, test.protocol, data) for test, data in tests}) < len(tests):
        warnings.warn(
            f"{run} has taken one test on different shapes. The latest report comes first; "
            f"delete those that are out of date from {run / 'reports'}",
            stacklevel=1,
        )
