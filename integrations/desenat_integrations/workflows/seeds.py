"""Telling which runs or reports differ only in their training seed."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from desenat_integrations.evaluation import Report
from desenat_integrations.evaluation.comparison import check_same_test
from desenat_integrations.runs import open_run
from desenat_integrations.runs.settings import essentials
from desenat_integrations.workflows.reports import open_reports

_SEED = re.compile(r"(?<![a-z])(seed[_=-]?)\d+", re.IGNORECASE)
# A number that says how far one training had come.
_PROGRESS = re.compile(
    r"(?<![a-z])(e|ep|epochs?|steps?|it|iter\w*?|ckpt|checkpoint)[_=-]?(\d+)", re.IGNORECASE
)
_SEEDS = (
    "Give runs that differ only in --seed, or reports whose paths differ only in a number after 'seed', such "
    "as mine_seed0.json and mine_seed1.json"
)


def gather_seeds(
    runs: list[Path], baseline: Path | None, benchmark: str | None
) -> tuple[list[Report], list[Report]]:
    """All the reports, named alike where they differ only in their seed, and the baseline's seeds."""
    sources = {path.resolve(): path for path in filter(None, [baseline, *runs])}
    found = {path: open_reports(path, benchmark) for path in sources.values()}
    models: dict[str, list[Path]] = {}
    for home, path in sources.items():
        models.setdefault(_apart_from_seed(home, found[path][0]), []).append(path)
    if len(models) == len(sources):
        raise ValueError(f"no two of these differ only in their seed. {_SEEDS}")
    for paths in models.values():
        if paths[1:] and not _are_seeds(paths, [found[path][0].name for path in paths]):
            raise ValueError(f"{' and '.join(map(str, paths))} may not be different seeds. {_SEEDS}")
        if not set.intersection(*({report.conditions for report in found[path]} for path in paths)):
            for path in paths:
                check_same_test(found[paths[0]][0], found[path][0])
    names = {path: _pattern(paths) for paths in models.values() for path in paths}
    if len({*names.values()}) < len(models):
        names = {path: ", ".join(map(str, paths)) for paths in models.values() for path in paths}
    reports = [replace(report, name=names[path]) for path, own in found.items() for report in own]
    return reports, [each for each in reports if baseline and each.name == names[sources[baseline.resolve()]]]


def _apart_from_seed(path: Path, report: Report) -> str:
    """What seeds share: a run's other settings and its shapes, or a report's model and most of its path."""
    with suppress(FileNotFoundError):
        run = open_run(path)
        return json.dumps([essentials(run.settings.stored() | {"seed": 0}), run.fingerprint], sort_keys=True)
    name = str(path.with_suffix("") if path.is_file() else path)
    rest = _SEED.sub(r"\1*", name) if _SEED.search(name) else re.sub(r"\d+$", "*", name)
    return json.dumps([rest, *map(report.about.get, ("dataset", "method", "backbone"))])


def _are_seeds(paths: list[Path], weights: list[str]) -> bool:
    """Whether what differs among these is a seed. `weights` are the names of their models."""
    with suppress(FileNotFoundError):
        return len({open_run(path).settings.seed for path in paths}) == len(paths)
    if _SEED.search(str(paths[0].resolve())):
        return True
    stems = [path.resolve().stem if path.is_file() else path.resolve().name for path in paths]
    if any(len({tuple(_PROGRESS.findall(name)) for name in names}) > 1 for names in (stems, weights)):
        return False
    # People count seeds. A width or a number of points goes in larger steps.
    numbers = [int(number) for stem in stems for number in re.findall(r"\d+$", stem)]
    return len(numbers) == len(paths) and (max(numbers) < 10 or max(numbers) - min(numbers) < len(numbers))


def _pattern(paths: list[Path]) -> str:
    """One name for the paths, with * for the words and numbers in which they differ."""
    pieces = [re.findall(r"\d+|[^\W\d_]+|.", str(path)) for path in paths]
    columns = zip_longest(*pieces)
    return re.sub(r"\*+", "*", "".join(column[0] if len({*column}) == 1 else "*" for column in columns))
