"""The tables of the experiments that are not studies. Each function takes bench/results/<its name>.json."""

import numpy as np

from bench.pages import markdown
from desenat_integrations._support.table import percent
from desenat_integrations.training.methods import track_of

KEPT = (0.9, 0.8, 0.7, 0.6, 0.5)
DEFAULT = "shapley_values", "2 permutations (default)"
_HEADER = {"format", "version"}


def accuracy_left(row):
    """In per cent, for each cloud."""
    return np.array(list(map(int, row["right"]))) * 100 / len(KEPT)


def _change(gap):
    """The mean of paired differences, with its 95 % margin."""
    return f"{gap.mean():+.1f} ± {1.96 * gap.std(ddof=1) / len(gap) ** 0.5:.1f}"


def _faithfulness(rows):
    default = next(row for row in rows if (row["family"], row["setting"]) == DEFAULT)
    return markdown(
        {
            "Scores": row["family"],
            "Setting": row["setting"],
            "Accuracy left, %": f"{accuracy_left(row).mean():.1f}",
            "Difference from the default": _change(accuracy_left(row) - accuracy_left(default))
            * (row is not default),
            "CPU ms a cloud": f"{row['cpu_ms']:,.{0 if row['cpu_ms'] >= 10 else 2}f}",
        }
        for row in rows
    )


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
    records, rows = results["records"], []
    for pair in zip(records[: len(records) // 2], records[len(records) // 2 :], strict=True):
        row = {
            "Data": pair[0]["condition"].removeprefix("pointcloud_c/"),
            "Permutations": str(pair[0]["permutations"]),
        }
        row["Accuracy, %"] = " → ".join(f"{100 * each['pruned'][0]:.0f}" for each in pair)
        for figure, heading in {"concentration": "Concentration, %", "peak": "Peak"}.items():
            before, after = (np.array(each[figure]) for each in pair)
            row[heading] = f"{before.mean():.1f} → {after.mean():.1f} ({_change(after - before)})"
        row["Accuracy left, %"] = " → ".join(f"{100 * np.mean(each['pruned'][1:]):.0f}" for each in pair)
        rows.append(row)
    return markdown(sorted(rows, key=lambda row: (row["Data"], int(row["Permutations"]))))


def defences(results):
    rows = []
    for name in sorted(results.keys() - _HEADER, key=lambda name: (name != "none", name)):
        result, shown = results[name], ("clean", "add_global", "add_local", "dropout_local")
        rows.append({"Setting": name} | {f"`{each}`": percent(result["accuracy"][each]) for each in shown})
        if name != "none":
            gain = f"{result['gain'] * 100:+.1f} ± {percent(result['standard_error'])}"
            rows[-1] |= {"Setting": f"`{name}`", "Gain, all seven": gain}
    return markdown(rows)


def matching(results):
    headings = ["Mean excess", "Worst excess", "Mean excess with no matching", "Same partner as exact"]
    return markdown(
        {"Points": size}
        | {name: f"{percent(value)} %" for name, value in zip(headings, row.values(), strict=True)}
        for size, row in results.items()
        if size not in _HEADER
    )


def deployment(results):
    rows, first = [], results[0]
    for model in dict.fromkeys(result["model"] for result in results):
        seeds = [result for result in results if result["model"] == model]
        figures = {name.title(): percent([each[name] for each in seeds]) for name in ("reported", "deployed")}
        rows.append(
            {"Backbone": f"`{model}`", "Track": track_of("damage"), "Seeds": str(len(seeds))} | figures
        )
    machine = f"{first['hardware']}, torch {first['versions']['torch']}"
    return f"{markdown(rows)}\n\n{first['shapes']} test scans. Measured on {machine}."


def frame(results):
    return markdown(
        {
            "Scan": name,
            "By default": percent(each["default"]),
            "`--no-drop-strays`": percent(each["no_drop_strays"]),
        }
        for name, each in results["accuracy"].items()
    )


def export(results):
    rows = []
    for data, result in results["datasets"].items():
        agreement, versions = result["agreement"], result["versions"]
        row = {"Model": f"`{result['model']}`", "Scans": data}
        row["Points"] = " to ".join(f"{size:,}" for size in dict.fromkeys(agreement["points"]))
        row["Same answer"] = f"{agreement['same']:,} of {agreement['answers']:,}"
        for size, each in result["milliseconds"].items():
            row[f"ms, {int(size):,} points"] = f"{each['onnxruntime']:.1f} / {each['eager']:.1f}"
        rows.append(row)
    return (
        f"{markdown(rows)}\n\nTimes are ONNX Runtime's / eager torch's, from a raw scan. Measured on "
        f"{result['hardware']}, onnxruntime {versions['onnxruntime']}, torch {versions['torch']}."
    )
