"""The benchmark of running a model, at a tiny scale and without Ultralytics."""

import pytest

for module in ("onnxruntime", "cv2", "av", "psutil"):
    pytest.importorskip(module)

from benchmarks import jobs, models  # noqa: E402


def test_without_ultralytics_the_other_tables_are_printed(capsys, monkeypatch):
    monkeypatch.setattr(models, "find_spec", lambda name: name != "ultralytics")
    models.main(["--scale", "0.0004", "--repeats", "0"])
    printed = capsys.readouterr().out
    assert "(at most 1.1x: " in printed
    assert "(at least 20x: " in printed
    assert "That needs `pip install ultralytics`" in printed


@pytest.mark.parametrize("beside", [models.beside_val, models.beside_predict])
def test_the_gates_beside_ultralytics_count_the_boxes_of_every_image(tmp_path, beside):
    models.write_images(tmp_path, 3, seed=0)
    models.write_synthetic_model(tmp_path / "model.onnx", seed=0)
    spec, _ = beside(tmp_path, tmp_path / "model.onnx", None, 3)
    spec["gates"] += [{"max_detections": 10**9}]
    # Ultralytics 8.4 finds 139 boxes in each.
    assert jobs.run(jobs.pytest_run(spec), tmp_path).values["all::max_detections"] == 3 * 139
