"""Which reports may stand side by side."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from desenat_integrations.evaluation import Comparison, Conditions, Report, compare
from desenat_integrations.evaluation.comparison import check_same_test

Reports = Report | Sequence[Report]


@dataclass(frozen=True)
class Lineup:
    """Reports that took the same test. `baseline` is one of them, or None. Those of one title are seeds."""

    reports: list[Report]
    baseline: Report | None

    @property
    def conditions(self) -> Conditions:
        return self.reports[0].conditions

    @property
    def heading(self) -> str:
        data = {report.about.get("tested on") for report in self.reports} - {None}
        tested_on = f", on {data.pop()}" if len(data) == 1 else ""
        return f"{self.conditions}{', partial' if self.reports[0].partial else ''}{tested_on}"

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for report in self.reports for note in report.notes))

    @property
    def corruptions(self) -> list[str]:
        """Every corruption that any of the reports has."""
        return list(dict.fromkeys(name for report in self.reports for name in report.accuracy))

    @cached_property
    def models(self) -> dict[str, list[Report]]:
        return {each.title: [one for one in self.reports if one.title == each.title] for each in self.reports}

    @property
    def has_seeds(self) -> bool:
        return len(self.models) < len(self.reports)

    @cached_property
    def comparisons(self) -> dict[Report, Comparison]:
        if self.baseline is None or self.has_seeds:
            return {}
        return {other: compare(other, self.baseline) for other in self.reports if other is not self.baseline}


def line_up(reports: Reports, baselines: Reports = (), *, seeds: bool = False) -> list[Lineup]:
    """Group reports by test, since figures from two tests must not share a table.

    A test's baseline is the first of `baselines` that took it, preferring one without test-time changes.
    Unless they are `seeds`, repeats of a name are numbered.
    """
    reports, baselines = ([given] if isinstance(given, Report) else given for given in (reports, baselines))
    if not reports:
        raise ValueError("there are no reports to show")
    tests: dict[object, list[Report]] = {}
    others = [report for report in reports if report not in baselines]
    # A test that only a baseline took comes last.
    for report in dict.fromkeys([*others, *baselines]):
        tests.setdefault((report.conditions, *report.corruptions, *report.missing), []).append(report)
    lineups = []
    for members in tests.values():
        candidates = [report for report in members if report in baselines]
        baseline = min(candidates, key=lambda report: bool(report.test_time), default=None)
        members.sort(key=lambda report: (report is not baseline, report not in baselines))
        members = members if seeds else list(_numbered(members))
        lineups.append(Lineup(members, members[0] if baseline and len(members) > 1 else None))
    if baselines and others and not any(lineup.baseline for lineup in lineups):
        check_same_test(others[0], baselines[0])
    return lineups


def _numbered(reports: list[Report]) -> Iterator[Report]:
    """Number the repeats of a name, which two models of one class have by default."""
    seen: Counter[str] = Counter()
    for report in reports:
        seen[report.title] += 1
        number = seen[report.title]
        yield report if number == 1 else replace(report, name=f"{report.name} ({number})")
