import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

from desenat_integrations.modelnetc_utils import ModelNetC, eval_corrupt_wrapper

# PointNet++'s published OA, with the official evaluator's CE and RCE.
ROWS = {
    "scale": (0.918, 0.872, 0.6),
    "jitter": (0.628, 1.177, 1.248),
    "rotate": (0.698, 1.405, 1.645),
    "dropout_global": (0.841, 0.641, 0.511),
    "dropout_local": (0.627, 1.802, 2.278),
    "add_global": (0.819, 0.614, 0.502),
    "add_local": (0.727, 0.993, 1.01),
}


@pytest.mark.slow
def test_a_script_prints_the_45_dictionaries(make_folder, scripted, tmp_path, monkeypatch, capsys):
    accuracy = {"clean": 0.93} | {name: row[0] for name, row in ROWS.items()}
    make_folder("pointcloud_c", accuracy, shapes=1000, folder="data/modelnet_c")
    (tmp_path / "scripts").mkdir()
    monkeypatch.chdir(tmp_path / "scripts")
    monkeypatch.delenv("DESENAT_POINTCLOUD_C", raising=False)
    splits = []

    def test_corrupt(*, batch_size, split, model):
        splits.append(split)
        loader = DataLoader(ModelNetC(split=split), batch_size=batch_size)
        return sum(int((model(data).argmax(1) == label.squeeze()).sum()) for data, label in loader) / 1000

    assert eval_corrupt_wrapper(scripted, test_corrupt, {"batch_size": 500}) is None

    expected = [
        "{'acc': 0.93, 'corruption': 'clean'}",
        "{'OA': 0.93, 'corruption': 'clean', 'level': 'Overall'}",
    ]
    for name, (oa, ce, rce) in ROWS.items():
        expected += [f"{{'acc': {oa}, 'corruption': '{name}', 'level': {level}}}" for level in range(5)]
        expected.append(
            f"{{'CE': {ce}, 'OA': {oa}, 'RCE': {rce}, 'corruption': '{name}', 'level': 'Overall'}}"
        )
    expected.append("{'RmCE': 1.113, 'mCE': 1.072, 'mOA': 0.751}")
    assert len(expected) == 45
    assert capsys.readouterr().out.splitlines() == expected
    assert splits == ["clean", *(f"{name}_{level}" for name in ROWS for level in range(5))]


def test_a_dicts_other_keys_are_printed(capsys):
    eval_corrupt_wrapper(None, lambda split, model: {"acc": 0.12345, "avg_per_class_acc": 0.5}, {})
    assert capsys.readouterr().out.splitlines()[:3] == [
        "{'acc': 0.12345, 'avg_per_class_acc': 0.5, 'corruption': 'clean'}",
        "{'OA': 0.123, 'corruption': 'clean', 'level': 'Overall'}",
        "{'acc': 0.12345, 'avg_per_class_acc': 0.5, 'corruption': 'scale', 'level': 0}",
    ]


@pytest.mark.parametrize("result", [93.0, None, {"accuracy": 0.9}, float("nan")])
def test_what_is_not_an_accuracy_is_refused(result):
    with pytest.raises(ValueError, match="accuracy from 0 to 1"):
        eval_corrupt_wrapper(None, lambda split, model: result, {})


def test_the_dataset_equals_the_file(real_data, monkeypatch):
    folder = real_data / "samples" / "pointcloud_c"
    monkeypatch.setenv("DESENAT_POINTCLOUD_C", str(folder))
    dataset = ModelNetC("add_global_4")
    points, label = dataset[3]
    assert (len(dataset), points.dtype, label.dtype, label.shape) == (4, np.float32, np.int64, (1,))
    with h5py.File(folder / "add_global_4.h5", locking=False) as file:
        assert np.array_equal(points, file["data"][3].astype(np.float32))
        assert label == file["label"][3]


def test_a_wrong_split_or_folder_is_explained(tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'jitter_4'"):
        ModelNetC("jitter_5")
    with pytest.raises(FileNotFoundError, match=r"pointcloud-c\.github\.io.*DESENAT_POINTCLOUD_C"):
        ModelNetC("clean", folder=tmp_path / "absent")
