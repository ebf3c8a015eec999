"""Rewrite the tables of docs/study.md and the README from the raw results: `python -m bench.study_page`."""

from collections import defaultdict
from pathlib import Path
from statistics import mean, stdev

from bench.pages import markdown_table
from desenat_integrations.study.results import read_results

ROOT = Path(__file__).parents[1]
HEADLINE = ("standard", "wolfmix", "desenat_sd", "desenat_plus")


def read(*studies):
    """For each row and evaluation, one result a seed."""
    found = defaultdict(lambda: defaultdict(list))
    for study in studies:
        for result in read_results(ROOT / "bench" / "results" / study):
            found[result.row][result.request["evaluation"]["name"]].append(result)
    return found


def percent(values):
    values = [100 * value for value in values]
    if not values:
        return ""
    return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def summary(rows, names):
    return markdown_table(
        ["Training", "Seeds", "Clean", "PointCloud-C", "ModelNet40-C"],
        [
            [
                f"`{name}`",
                str(len(rows[name]["pointcloud_c"])),
                percent(result.clean for result in rows[name]["pointcloud_c"]),
                *(
                    percent(result.moa for result in rows[name][test])
                    for test in ("pointcloud_c", "modelnet40_c")
                ),
            ]
            for name in names
        ],
    )


def by_corruption(columns):
    """`columns` maps a heading to its results."""
    names = next(iter(columns.values()))[0].accuracy
    lines = [
        [
            f"`{name}`",
            *(percent(mean(result.accuracy[name]) for result in seeds) for seeds in columns.values()),
        ]
        for name in names
    ]
    lines.append(["mean", *(percent(result.moa for result in seeds) for seeds in columns.values())])
    return markdown_table(["Corruption", *columns], lines)
