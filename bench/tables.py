"""Turn runs of `pytest --benchmark-only --benchmark-json FILE` into a table of the docs.

python -m bench.tables FILE... [--into docs/results.md --section cpu] [--times]
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from bench.pages import markdown_table, replace_section


def read_cases(runs):
    """For each case, its variants' figures, with the median `seconds` of one call."""
    cases = defaultdict(dict)
    for entry in (entry for run in runs for entry in run["benchmarks"]):
        figures = entry["extra_info"]
        if "in_turn" in figures:
            cases[entry["group"]] = {name: {"seconds": value} for name, value in figures["in_turn"].items()}
            continue
        seconds = entry["stats"]["median"] / figures.get("calls", 1)
        cases[entry["group"]][figures["variant"]] = {"seconds": seconds} | figures
    return cases


def describe_machine(runs):
    machine = runs[0]["machine_info"]
    threads = " or ".join(map(str, sorted({run["machine_info"]["threads"] for run in runs})))
    hardware = machine["gpu"] or f"{machine['cpu']['brand_raw']}, {threads} threads"
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{hardware}; Python {machine['python_version']}, {versions}. Medians; inputs drawn with seed 0."


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def ratios(variants, figure):
    ours = variants.get("ours", {}).get(figure)
    return {
        name: other[figure] / ours
        for name, other in variants.items()
        if name != "ours" and ours and figure in other
    }


def listed(named_ratios):
    return ", ".join(
        f"{name} {ratio:,.{0 if ratio >= 100 else 1 if ratio >= 10 else 2}f}×"
        for name, ratio in named_ratios.items()
    )


def table_of_times(cases):
    rows = []
    for case, variants in cases.items():
        others = ", ".join(duration(variants[name]["seconds"]) for name in variants if name != "ours")
        rows.append(
            [case, duration(variants["ours"]["seconds"]), listed(ratios(variants, "seconds")), others]
        )
    return markdown_table(["Case", "Ours", "Others' time ÷ ours", "Others' time"], rows)


def table(cases):
    copy = next((variants["copy"] for variants in cases.values() if "copy" in variants), None)
    header = ["Case", "Ours", "Others' time ÷ ours", "Peak MB", "Others' memory ÷ ours"]
    if copy:
        header += ["Replayed", "Others' replay ÷ ours", "Of a copy's bandwidth"]
    rows = []
    for case, variants in cases.items():
        ours = variants.get("ours") or next(iter(variants.values()))
        peak = f"{ours['peak_bytes'] / 1e6:,.2f}" if "peak_bytes" in ours else ""
        row = [case, duration(ours["seconds"]), listed(ratios(variants, "seconds"))]
        row += [peak, listed(ratios(variants, "peak_bytes"))]
        if copy:
            replayed = ours.get("replay_seconds")
            # Smaller inputs lie in the cache, where bandwidth means nothing.
            large = (ours.get("moved_bytes") or 0) > 5e8
            row += [duration(replayed) if replayed else "", listed(ratios(variants, "replay_seconds"))]
            row += [f"{_bandwidth(ours) / _bandwidth(copy):.0%}" if large else ""]
        rows.append(row)
    return markdown_table(header, rows)


def _bandwidth(figures):
    # A device copy is slower in a graph than outside one.
    return figures["moved_bytes"] / min(figures["seconds"], figures["replay_seconds"])


def section(runs, layout=table):
    return f"{describe_machine(runs)}\n\n{layout(read_cases(runs))}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", type=Path, nargs="+", help="from one machine")
    parser.add_argument(
        "--into", type=Path, help="a Markdown page to update; by default the table is printed"
    )
    parser.add_argument("--section", default="cpu", help="the marked section of that page")
    parser.add_argument("--times", action="store_true", help="give the others' times in place of memory")
    arguments = parser.parse_args()
    runs = [json.loads(path.read_bytes()) for path in arguments.runs]
    text = section(runs, table_of_times if arguments.times else table)
    if arguments.into:
        replace_section(arguments.into, arguments.section, text)
    else:
        print(text)


if __name__ == "__main__":
    main()
