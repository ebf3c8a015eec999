"""Rewrite the tables of docs/results.md, the README and the model cards from bench/results.

`python -m bench.results_page`
"""

import json

from bench import experiment_tables, pretrained_tables, speed_table, study_tables
from bench.pages import RESULTS, ROOT, with_section
from bench.study_tables import read, summary
from desenat_integrations.runs.pretrained_models import FOLDER


def pages():
    """Each page as it should be."""
    models, real_scans = pretrained_tables.read(), pretrained_tables.real_scans()
    cards = {name: pretrained_tables.table(models, name) for name in models}
    cards["modelnet40-scans"] = f"{real_scans}\n\n{pretrained_tables.up_axis()}"
    speed, gains = (json.loads((RESULTS / name).read_bytes()) for name in ("speed.json", "fast_paths.json"))
    sections = {
        "bench/results/speed.md": {"peers": speed_table.section(speed)},
        "docs/development.md": {"fast paths": speed_table.fast_paths(gains)},
        "README.md": {
            "streets": pretrained_tables.streets(calibration=False),
            "headline": pretrained_tables.headline(models),
            "speed": speed_table.readme(speed),
        },
        **{FOLDER / name / "README.md": {"figures": table} for name, table in cards.items()},
        "docs/results.md": {
            "speed": speed_table.results(speed),
            "real scans": real_scans,
            "streets": pretrained_tables.streets(calibration=True),
            "up": pretrained_tables.up_axis(),
            "paper on scans": pretrained_tables.paper_on_scans(),
            "frame": experiment_tables.frame(json.loads((RESULTS / "frame.json").read_bytes())),
            "pretrained": pretrained_tables.table(models, "modelnet40"),
            "edgemax": summary(read("edgemax")),
            "left out": study_tables.left_out(read("left_out")),
            "test time": study_tables.at_test_time(read("modelnet40_test_time")),
            "segmentation": study_tables.segmentation(read("shapenetpart")),
            "parts": study_tables.parts(read("modelnet40")),
        },
    }
    for name, marked in sections.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        for section, table in marked.items():
            text = with_section(text, section, table)
        yield ROOT / name, text


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, encoding="utf-8")
