"""Whether an exported run gives the answers of `desenat predict`.

python -m bench.export RUN DATA bench/results/export.json --python ENV/bin/python [--resized 5]

ENV needs only onnxruntime and numpy. Each test shape is given as it is stored, and `--resized` more times
at sizes from 16 to 100,000 points. A part run is compared point by point with `segment`.
The results file keeps the latest measurement for each dataset.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from desenat_integrations import export_onnx, load_model, segment
from desenat_integrations._support.files import read_json, write_json
from desenat_integrations.data.selection import select
from desenat_integrations.options.reading import Reading
from desenat_integrations.runs import open_run
from desenat_integrations.runs.machine import hardware, versions
from desenat_integrations.runs.pretrained_models import pretrained_name

DEPLOYED = """
import importlib.util, json, pathlib, sys
import numpy as np, onnxruntime

assert not importlib.util.find_spec("torch"), "this environment has torch"
folder, options = pathlib.Path(sys.argv[1]), onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(folder / "model.onnx", options)
known = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
answers = {}
for file in folder.glob("scans/*.npy"):
    inputs = {"points": np.load(file)[None]}
    if "category_parts" in known:
        category = int(file.stem.split("_")[1])
        own = np.array(known["category_parts"][category])
        logits = session.run(None, inputs | {"categories": np.array([category], np.int64)})[0][0]
        answers[file.name] = own[logits[own].argmax(0)].tolist()
    else:
        answers[file.name] = known["classes"][session.run(None, inputs)[0].argmax()]
json.dump(answers, sys.stdout)
"""


def resized(scan, size, random):
    """`size` of the scan's points, in its order. Repeats are moved a little, as a denser scan has none."""
    more = size > len(scan)
    points = scan[np.sort(random.choice(len(scan), size, replace=more))]
    points[:, :3] += more * random.normal(0, 0.005 * np.ptp(scan[:, :3], axis=0).max(), (size, 3))
    return points


def raw_scans(run, data):
    selection = select(data, "test", Reading(columns=run.preparation.columns))
    shapes = zip(selection._shapes(), selection.source.labels, strict=True)
    return [(shape.points.astype(np.float32), int(label)) for (_, _, shape), label in shapes]


def predicted(run, folder):
    if run.category_parts is not None:
        model, files = load_model(run), folder.glob("scans/*.npy")
        with warnings.catch_warnings(action="ignore"):
            return {file.name: segment(model, file, int(file.stem.split("_")[1])) for file in files}
    command = [
        "-m",
        "desenat_integrations",
        "predict",
        str(run),
        folder / "scans",
        "--json",
        folder / "a.json",
    ]
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    files = json.loads((folder / "a.json").read_bytes())["files"]
    return {Path(each["file"]).name: each["class"] for each in files}


def agreement(run, scans, folder, python):
    (folder / "scans").mkdir()
    for number, (scan, label) in enumerate(scans):
        np.save(folder / "scans" / f"{number}_{label}.npy", scan)
    deployed = json.loads(subprocess.check_output([python, "-I", "-c", DEPLOYED, folder]))
    ours = predicted(run, folder)
    same = np.concatenate([np.ravel(np.array(ours[name]) == answer) for name, answer in deployed.items()])
    sizes = [len(scan) for scan, _ in scans]
    return {
        "scans": len(deployed),
        "points": [min(sizes), max(sizes)],
        "answers": len(same),
        "same": int(same.sum()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--python", required=True)
    parser.add_argument("--resized", type=int, default=0)
    arguments = parser.parse_args()
    run, random = open_run(arguments.run), np.random.default_rng(0)
    scans = raw_scans(run, arguments.data)
    sizes = random.permutation(np.geomspace(16, 100_000, arguments.resized * len(scans)).round().astype(int))
    others = zip(scans * arguments.resized, sizes, strict=True)
    scans += [(resized(scan, size, random), label) for (scan, label), size in others]
    with tempfile.TemporaryDirectory() as name:
        export_onnx(run, file := Path(name, "model.onnx"))
        results = {
            "model": str(run) if pretrained_name(run.path) else run.settings.model,
            "sampling": run.preparation.sampling,
            "bytes": file.stat().st_size,
            "agreement": agreement(run, scans, file.parent, arguments.python),
            "hardware": hardware(torch.device("cpu")),
            "versions": versions() | {"onnxruntime": onnxruntime.__version__},
        }
    before = read_json(arguments.results, "export")["datasets"] if arguments.results.exists() else {}
    write_json(arguments.results, "export", {"datasets": before | {arguments.data.resolve().name: results}})
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
