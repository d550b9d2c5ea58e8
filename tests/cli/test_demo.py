import re
import tempfile
from pathlib import Path


def test_the_demo_runs_tunes_converts_and_leaves_nothing(fluidjax, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    text = fluidjax("demo").out
    assert "the same for 357 of 357" in text
    errors = [float(error) for error in re.findall(r"within (\S+)", text)]
    assert len(errors) == 2 and max(errors) < 1e-5
    before, after = map(float, re.findall(r"accuracy (?:before|after) +([\d.]+)%", text))
    assert before < 50 and after > 85
    assert "model.py" in text and "Alpaydin" in text
    assert list(tmp_path.iterdir()) == []


def test_the_demo_keeps_out_of_a_folder_in_use(fluidjax):
    Path("notes").write_text("mine")
    assert "not an empty folder" in fluidjax("demo", "-o", ".", status=1).err
