"""Turn runs of `pytest --benchmark-only --benchmark-json FILE` into a Markdown table.

python -m bench.tables FILE... [--into bench/results/speed.md --section peers] [--times]
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from bench.pages import markdown, with_section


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
    found = {name: other[figure] / ours for name, other in variants.items() if ours and figure in other}
    return ", ".join(
        f"{name} {ratio:,.{0 if ratio >= 100 else 1 if ratio >= 10 else 2}f}×"
        for name, ratio in found.items()
        if name != "ours"
    )


def rows(cases, times):
    copy = next((variants["copy"] for variants in cases.values() if "copy" in variants), None)
    for case, variants in cases.items():
        ours = variants.get("ours") or next(iter(variants.values()))
        row = {
            "Case": case,
            "Ours": duration(ours["seconds"]),
            "Others' time ÷ ours": ratios(variants, "seconds"),
        }
        if times:
            others = (duration(other["seconds"]) for name, other in variants.items() if name != "ours")
            yield row | {"Others' time": ", ".join(others)}
            continue
        row["Peak MB"] = f"{ours['peak_bytes'] / 1e6:,.2f}" if "peak_bytes" in ours else ""
        row["Others' memory ÷ ours"] = ratios(variants, "peak_bytes")
        if copy:
            row["Replayed"] = duration(ours["replay_seconds"]) if ours.get("replay_seconds") else ""
            row["Others' replay ÷ ours"] = ratios(variants, "replay_seconds")
            # Smaller inputs lie in the cache, where bandwidth means nothing.
            if (ours.get("moved_bytes") or 0) > 5e8:
                row["Of a copy's bandwidth"] = f"{_bandwidth(ours) / _bandwidth(copy):.0%}"
        yield row


def _bandwidth(figures):
    # A device copy is slower in a graph than outside one.
    return figures["moved_bytes"] / min(figures["seconds"], figures["replay_seconds"])


def section(runs, times=False):
    return f"{describe_machine(runs)}\n\n{markdown(rows(read_cases(runs), times))}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", type=Path, nargs="+", help="from one machine")
    parser.add_argument(
        "--into", type=Path, help="a Markdown page to update; by default the table is printed"
    )
    parser.add_argument("--section", default="peers", help="the marked section of that page")
    parser.add_argument("--times", action="store_true", help="give the others' times in place of memory")
    arguments = parser.parse_args()
    runs = [json.loads(path.read_bytes()) for path in arguments.runs]
    text = section(runs, arguments.times)
    if arguments.into:
        page = with_section(arguments.into.read_text(encoding="utf-8"), arguments.section, text)
        arguments.into.write_text(page, encoding="utf-8")
    else:
        print(text)


if __name__ == "__main__":
    main()
