"""The tables of the experiments that are not studies. Each function takes bench/results/<its name>.json."""

import numpy as np

from bench.pages import markdown
from desenat_integrations._support.table import percent

KEPT = (0.9, 0.8, 0.7, 0.6, 0.5)
DEFAULT = "shapley_values", "2 permutations (default)"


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


def frame(results):
    return markdown(
        {
            "Scan": name,
            "By default": percent(each["default"]),
            "`--no-drop-strays`": percent(each["no_drop_strays"]),
        }
        for name, each in results["accuracy"].items()
    )
