"""The tables of the experiments that are not studies. Each function takes bench/results/<its name>.json."""

import numpy as np

from bench.pages import markdown_table
from bench.study_tables import percent
from desenat_integrations.training.methods import track_of

KEPT = (0.9, 0.8, 0.7, 0.6, 0.5)
DEFAULT = "shapley_values", "2 permutations (default)"
_HEADER = ("format", "version")


def accuracy_left(row):
    """In per cent, for each cloud."""
    return np.array(list(map(int, row["right"]))) * 100 / len(KEPT)


def _faithfulness(rows):
    default = next(row for row in rows if (row["family"], row["setting"]) == DEFAULT)
    lines = []
    for row in rows:
        gap = accuracy_left(row) - accuracy_left(default)
        margin = 1.96 * gap.std(ddof=1) / len(gap) ** 0.5
        against = "" if row is default else f"{gap.mean():+.1f} ± {margin:.1f}"
        cost = f"{row['cpu_ms']:,.{0 if row['cpu_ms'] >= 10 else 2}f}"
        lines.append([row["family"], row["setting"], f"{accuracy_left(row).mean():.1f}", against, cost])
    header = ["Scores", "Setting", "Accuracy left, %", "Difference from the default", "CPU ms a cloud"]
    return markdown_table(header, lines)


def faithfulness(results):
    versions = ", ".join(f"{name} {number}" for name, number in results["versions"].items())
    return (
        f"{_faithfulness(results['rows'])}\n\n{results['clouds']} clouds, seed {results['seed']}; "
        f"{results['hardware']}; {versions}. With every point the model scores {results['accuracy']:.1f} %, "
        f"and a forward pass takes {results['forward_cpu_ms']:.2f} ms a cloud.\n\n"
        f"Smaller gaps, on all {len(results['close_rows'][0]['right'])} validation clouds:\n\n"
        f"{_faithfulness(results['close_rows'] + results['turning_rows'])}"
    )


def contributions(results):
    def compared(standard, robust, figure):
        before, after = np.array(standard[figure]), np.array(robust[figure])
        gap = after - before
        margin = 1.96 * gap.std(ddof=1) / len(gap) ** 0.5
        return [f"{before.mean():.1f} → {after.mean():.1f}", f"{gap.mean():+.1f} ± {margin:.1f}"]

    records = results["records"]
    half = len(records) // 2
    rows = [
        [
            standard["condition"].removeprefix("pointcloud_c/"),
            str(standard["permutations"]),
            f"{100 * standard['pruned'][0]:.0f} → {100 * robust['pruned'][0]:.0f}",
            *compared(standard, robust, "concentration"),
            *compared(standard, robust, "peak"),
            f"{100 * np.mean(standard['pruned'][1:]):.0f} → {100 * np.mean(robust['pruned'][1:]):.0f}",
        ]
        for standard, robust in zip(records[:half], records[half:], strict=True)
    ]
    rows.sort(key=lambda row: (row[0], int(row[1])))
    header = ["Data", "Permutations", "Accuracy, %", "Concentration, %", "Change", "Peak", "Change"]
    return markdown_table([*header, "Accuracy left, %"], rows)


def defences(results):
    shown = ("clean", "add_global", "add_local", "dropout_local")
    rows = [
        [
            name if name == "none" else f"`{name}`",
            *(f"{result['accuracy'][corruption] * 100:.1f}" for corruption in shown),
            "" if name == "none" else f"{result['gain'] * 100:+.1f} ± {result['standard_error'] * 100:.1f}",
        ]
        for name, result in sorted(results.items(), key=lambda item: (item[0] != "none", item[0]))
        if name not in _HEADER
    ]
    return markdown_table(["Setting", *(f"`{name}`" for name in shown), "Gain, all seven"], rows)


def matching(results):
    header = [
        "Points",
        "Mean excess",
        "Worst excess",
        "Mean excess with no matching",
        "Same partner as exact",
    ]
    rows = [
        [size, *(f"{value * 100:.1f} %" for value in row.values())]
        for size, row in results.items()
        if size not in _HEADER
    ]
    return markdown_table(header, rows)


def deployment(results):
    rows = []
    for model in dict.fromkeys(result["model"] for result in results):
        seeds = [result for result in results if result["model"] == model]
        figures = (percent(result[name] for result in seeds) for name in ("reported", "deployed"))
        rows.append([f"`{model}`", track_of("damage"), str(len(seeds)), *figures])
    first = results[0]
    return (
        f"{markdown_table(['Backbone', 'Track', 'Seeds', 'Reported', 'Deployed'], rows)}\n\n"
        f"{first['shapes']} test scans. Measured on {first['hardware']}, torch {first['versions']['torch']}."
    )


def export(results):
    rows = []
    for data, result in results["datasets"].items():
        agreement, times = result["agreement"], result["milliseconds"]
        rows.append(
            [
                f"`{result['model']}`",
                data,
                " to ".join(f"{size:,}" for size in dict.fromkeys(agreement["points"])),
                f"{agreement['same']:,} of {agreement['answers']:,}",
                *(f"{each['onnxruntime']:.1f} / {each['eager']:.1f}" for each in times.values()),
            ]
        )
    header = ["Model", "Scans", "Points", "Same answer", *(f"ms, {int(size):,} points" for size in times)]
    versions = result["versions"]
    return (
        f"{markdown_table(header, rows)}\n\nTimes are ONNX Runtime's / eager torch's, from a raw scan. "
        f"Measured on {result['hardware']}, onnxruntime {versions['onnxruntime']}, "
        f"torch {versions['torch']}."
    )
