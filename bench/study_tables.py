"""The tables of the studies in bench/results."""

from collections import defaultdict
from statistics import mean

from bench.pages import RESULTS, markdown
from desenat_integrations._support.table import percent
from desenat_integrations.study.results import read_results

TITLES = {"pointcloud_c": "PointCloud-C (generated)", "modelnet40_c": "ModelNet40-C (generated)"}
# Each part of the method, as a row that has it and one that lacks it.
PARTS = {
    "Drop random points": ("random_filter", "standard"),
    "Drop points by Shapley value": ("shapley_filter", "standard"),
    "Warp": ("spatial", "standard"),
    "Drop by Shapley value and warp": ("desenat", "standard"),
    "Then add the clean view": ("sd_alpha_0", "desenat"),
    "Then add distillation (`desenat_sd`)": ("desenat_sd", "sd_alpha_0"),
    "In `desenat_sd`, Shapley values instead of random regions": ("desenat_sd", "sd_random_regions"),
}
# Each row that leaves out a family of damage, and the corruptions that that family resembles.
FAMILIES = {
    "no_warps": ("scale", "rotate"),
    "no_noise": ("jitter",),
    "no_removal": ("dropout_global", "dropout_local"),
    "no_clutter": ("add_global", "add_local"),
}


def read(study):
    """For each row and evaluation, one result a seed. A study that is under way lacks some, or all."""
    found, folder = defaultdict(lambda: defaultdict(list)), RESULTS / study
    for result in read_results(folder) if any(folder.glob("*.json")) else ():
        found[result.row][result.request["evaluation"]["name"]].append(result)
    return found


def over(seeds, figure):
    """The mean ± sd of a result's figure, or of its mean over a list of corruptions."""
    if isinstance(figure, str):
        return percent([getattr(result, figure) for result in seeds])
    return percent([mean(mean(result.accuracy[name]) for name in figure) for result in seeds])


def seeds_of(row):
    """One result a seed, from the evaluation that has the most."""
    return max(row.values(), key=len)


def label(name, row):
    augment = seeds_of(row)[0].settings.get("augment", "none")
    return f"`{name}`" + f" with `{augment}`" * (augment != "none")


def training(title, row):
    """The first cells of a line."""
    return {"Training": title, "Track": seeds_of(row)[0].track, "Seeds": str(len(seeds_of(row)))}


def summary(rows, tests=tuple(TITLES)):
    """A line for each row, strict ones first."""
    # ModelNet40-C's clean set is another subset of each shape's points.
    return markdown(
        training(label(name, row), row)
        | {"Clean": over(row["pointcloud_c"], "clean")}
        | {TITLES[test]: over(row[test], "moa") for test in tests}
        for name, row in sorted(rows.items(), key=lambda item: seeds_of(item[1])[0].track != "strict")
    )


def by_seed(results, figure="moa"):
    return {result.settings["seed"]: getattr(result, figure) for result in results}


def parts(rows):
    columns = {"Clean": ("pointcloud_c", "clean")} | {title: (test, "moa") for test, title in TITLES.items()}
    lines = []
    for part, names in PARTS.items():
        lines.append({"Change": part})
        for title, (test, figure) in columns.items():
            having, lacking = (by_seed(rows[name][test], figure) for name in names)
            gains = [having[seed] - lacking[seed] for seed in having.keys() & lacking.keys()]
            lines[-1] |= {"Seeds": str(len(gains)), title: f"{100 * mean(gains):+z.1f}".replace("-", "−")}
    return markdown(lines)


def clean_and_corrupted(seeds):
    return f"{over(seeds, 'clean')} / {over(seeds, 'moa')}"


def at_test_time(others):
    defences = ("order_independent", "remove_outliers", "refocus", "average_views")
    rows = {
        f"`{name}` ({seeds_of(others[name])[0].track})": others[name] for name in ("standard", "desenat_plus")
    }
    return markdown(
        {"Defence": title} | {column: clean_and_corrupted(row[name]) for column, row in rows.items()}
        for name, title in ({"pointcloud_c": "none"} | {name: f"`{name}`" for name in defences}).items()
    )


def left_out(rows):
    return markdown(
        {
            "Corruptions (generated)": ", ".join(f"`{each}`" for each in family),
            "`standard` with `scale_shift` (strict)": over(rows["standard"]["pointcloud_c"], family),
            "`damage` without that family (open)": over(rows[name]["pointcloud_c"], family),
            "`damage` (open)": over(rows["damage"]["pointcloud_c"], family),
        }
        for name, family in FAMILIES.items()
    )


def segmentation(rows):
    lines, tests = [], {"Clean": "clean", "ShapeNet-C (generated)": "moa"}
    for name, row in rows.items():
        seeds, line = row["shapenet_c"], training(label(name, row), row)
        line |= {test: over(seeds, key) for test, key in tests.items()}
        lines.append(line | {"Epochs": str(seeds[0].settings["epochs"])})
    return markdown(lines)
