"""Rewrite the tables of docs/study.md and the README from the raw results: `python -m bench.study_page`."""

from collections import defaultdict
from pathlib import Path
from statistics import mean, stdev

from bench.pages import markdown_table, with_section
from desenat_integrations.study.results import read_results

ROOT = Path(__file__).parents[1]
TITLES = {"pointcloud_c": "PointCloud-C (generated)", "modelnet40_c": "ModelNet40-C (generated)"}
HEADLINE = ("standard", "wolfmix", "desenat_sd", "desenat_plus")
# Each part of the method, as a row that has it and one that lacks it.
PARTS = {
    "Dropping random points": ("random_filter", "standard"),
    "Dropping by Shapley value": ("shapley_filter", "standard"),
    "The warp": ("spatial", "standard"),
    "That filter and the warp": ("desenat", "standard"),
    "The clean view beside them": ("sd_alpha_0", "desenat"),
    "The distillation term": ("desenat_sd", "sd_alpha_0"),
    "Shapley values, over random regions": ("desenat_sd", "sd_random_regions"),
}


def read(study):
    """For each row and evaluation, one result a seed."""
    found = defaultdict(lambda: defaultdict(list))
    for result in read_results(ROOT / "bench" / "results" / study):
        found[result.row][result.request["evaluation"]["name"]].append(result)
    return found


def percent(values):
    values = [100 * value for value in values]
    return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def minutes(rows, name):
    """Each stage's fastest run on the row's CPU, as the machines had other work."""
    seeds = rows[name]["pointcloud_c"]
    hardware = seeds[0].hardware
    peers = [result for row in rows.values() for result in row["pointcloud_c"] if result.hardware == hardware]
    # The baseline and its scoring are the same work for every row that needs them.
    runs = {"baseline": peers, "scoring": peers, "training": seeds}
    fastest = (
        min(result.seconds[stage] for result in results if stage in result.seconds)
        for stage, results in runs.items()
        if stage in seeds[0].seconds
    )
    return " + ".join(f"{seconds / 60:.0f}" for seconds in fastest)


def summary(rows, names, tests=tuple(TITLES), *, cost=False):
    lines = []
    for name in names:
        seeds = rows[name]["pointcloud_c"]
        corrupted = (percent(result.moa for result in rows[name][test]) for test in tests)
        lines.append([f"`{name}`", str(len(seeds)), percent(result.clean for result in seeds), *corrupted])
        lines[-1] += [minutes(rows, name)] * cost
    header = ["Training", "Seeds", "Clean", *(TITLES[test] for test in tests), *["Minutes"] * cost]
    return markdown_table(header, lines)


def accuracies_by_seed(row):
    """Clean accuracy, then each benchmark's."""
    clean = {result.settings["seed"]: result.clean for result in row["pointcloud_c"]}
    return [clean, *({result.settings["seed"]: result.moa for result in row[test]} for test in TITLES)]


def parts(rows):
    lines = []
    for part, names in PARTS.items():
        having, lacking = (accuracies_by_seed(rows[name]) for name in names)
        seeds = having[0].keys() & lacking[0].keys()
        gains = (mean(a[seed] - b[seed] for seed in seeds) for a, b in zip(having, lacking, strict=True))
        # Adding zero clears the sign of a negative zero.
        cells = (f"{round(100 * gain, 1) + 0:+.1f}".replace("-", "\N{MINUS SIGN}") for gain in gains)
        lines.append([part, " \N{MINUS SIGN} ".join(f"`{name}`" for name in names), str(len(seeds)), *cells])
    return markdown_table(["Part", "Rows", "Seeds", "Clean", *TITLES.values()], lines)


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
    return markdown_table(["Corruption", *(f"{name} (generated)" for name in columns)], lines)


def first_seed(results):
    return [result for result in results if result.settings["seed"] == 0]


def protocols(rows, others):
    header, lines = (
        ["Training", "Test", "Official protocol (generated)", "The paper's protocol (generated)"],
        [],
    )
    for test, added in zip(TITLES, [("add_global", "add_local"), ("background", "upsampling")], strict=True):
        for name in ("standard", "desenat_sd"):
            pair = *first_seed(rows[name][test]), *others[name][f"{test}_paper"]
            lines.append([f"`{name}`", f"{TITLES[test]}, mean", *(percent([result.moa]) for result in pair)])
            for corruption in added:
                cells = (percent([mean(result.accuracy[corruption])]) for result in pair)
                lines.append(["", f"`{corruption}`", *cells])
    return markdown_table(header, lines)


def at_test_time(others):
    def cell(results):
        [result] = results
        return f"{percent([result.clean])} / {percent([result.moa])}"

    defences = ("order_independent", "remove_outliers", "refocus", "average_views")
    titles = {"pointcloud_c": "nothing"} | {name: f"`{name}`" for name in defences}
    rows = ("standard", "desenat_plus")
    lines = [[title, *(cell(others[row][name]) for row in rows)] for name, title in titles.items()]
    return markdown_table(["Added", *(f"`{row}`, clean / generated" for row in rows)], lines)


def pages():
    """Each page as it should be."""
    rows, others, validation = read("modelnet40"), read("modelnet40_test_time"), read("validation")
    methods = [name for name, row in rows.items() if row["pointcloud_c"][0].settings["method"] == name]
    sections = {
        "README.md": {"headline": summary(rows, HEADLINE)},
        "docs/study.md": {
            "summary": summary(rows, methods, cost=True),
            "controls": summary(rows, [name for name in rows if name not in methods], cost=True),
            "parts": parts(rows),
            **{test: by_corruption({f"`{name}`": rows[name][test] for name in HEADLINE}) for test in TITLES},
            "protocols": protocols(rows, others),
            "test time": at_test_time(others),
            "validation": summary(validation, list(validation), tests=["pointcloud_c"]),
        },
    }
    for name, tables in sections.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        for section, table in tables.items():
            text = with_section(text, section, table)
        yield ROOT / name, text


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, encoding="utf-8")
