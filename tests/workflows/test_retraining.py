"""New heads, validation, and `fluidjax evaluate`."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import fluidjax as library
from fluidjax import FluidError, demo, fluid
from fluidjax.formats.checkpoints import read_checkpoint
from fluidjax.formats.models import read_model, write_model
from tests.cli import networks
from tests.workflows.photos import COLOURS, PLAIN, PLAIN_FLAGS, pixels, save_image, save_model

RANDOM = np.random.RandomState(0)
PARAMS = {"conv": RANDOM.randn(4, 3, 1, 1), "old": RANDOM.randn(4, 7), "scale": np.ones(4)}
PARAMS |= {"bias": np.ones(4), "mean": np.zeros(4), "variance": np.ones(4)}
PARAMS = {name: np.float32(value) for name, value in PARAMS.items()}
TRAIN = "train", "model", "photos", "-o", "run", "--size", 4, *PLAIN_FLAGS


def seven_way(image):
    layers = fluid.layers
    x = layers.conv2d(image, 4, 1, param_attr="conv", bias_attr=False)
    names = {"moving_mean_name": "mean", "moving_variance_name": "variance"}
    x = layers.batch_norm(x, is_test=True, param_attr="scale", bias_attr="bias", **names)
    x = layers.pool2d(x, pool_type="avg", global_pooling=True)
    return layers.fc(x, 7, param_attr="old", bias_attr=False, act="softmax")


@pytest.fixture
def photos(fluidjax, monkeypatch):
    monkeypatch.setenv("FLUIDJAX_TIER", "numpy")
    save_model(seven_way, params=PARAMS, files={"labels.txt": "\n".join("abcdefg")})
    for name, colour in COLOURS.items():
        for number in range(5):
            save_image(f"photos/{name}/{number}.png", tuple(abs(c - 9 * number) for c in colour))


@pytest.mark.parametrize("layers", ["head", "all"])
def test_folders_give_a_model_that_knows_its_classes_and_preprocessing(fluidjax, photos, layers):
    report = fluidjax(*TRAIN, "--epochs", 3, "--layers", layers, "--json").json()
    assert (report["validation"]["instances"], report["validation"]["accuracy"]) == (3, 1)
    assert pixels(report["curves"]).shape == (420, 1000, 3)
    [record] = library.predict("run/model", save_image("new.jpg", (10, 240, 0), (30, 20)))
    assert record["classes"][0]["label"] == "green" and len(record["classes"]) == 3
    params = read_model("run/model").params
    changed = {name for name in PARAMS.keys() - {"old"} if (params[name] != PARAMS[name]).any()}
    assert changed == ({"conv", "scale", "bias"} if layers == "all" else set())
    assert "old" not in params
    assert "15 instances: accuracy 100.0%" in fluidjax("evaluate", "run/model", "photos").out


def test_a_resumed_run_ends_where_an_unbroken_one_does(fluidjax, photos):
    library.train("model", "photos", "whole", epochs=3, size=4, **PLAIN)
    fluidjax(*TRAIN, "--epochs", 1)
    fluidjax(*TRAIN, "--epochs", 3, "--resume")
    for name in "model/head.w_0", "validation.jsonl":
        assert Path("run", name).read_bytes() == Path("whole", name).read_bytes()
    save_image("photos/red/1.png", "pink")
    assert "data has changed" in fluidjax(*TRAIN, "--resume", status=1).err


def test_the_cut_may_be_earlier_and_inspect_lists_the_choices(fluidjax, photos):
    report = fluidjax("inspect", "model", "--no-run", "--json").json()
    assert report["head_input"] == "pool2d_0.tmp_0"
    assert [x["op"] for x in report["variables"]] == "conv2d batch_norm pool2d mul softmax".split()
    assert (
        "Did you mean 'conv2d_0.tmp_0'" in fluidjax(*TRAIN, "--cut", "conv2d0.tmp0", status=1).err
    )
    fluidjax(*TRAIN, "--cut", "conv2d_0.tmp_0", "--epochs", 1)
    assert "scale" not in read_model("run/model").params
    library.train("run/model", "photos", "again", epochs=1)
    assert library.evaluate("again/model", "photos")["accuracy"] == 1


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("photos/loose.png", "in no class's folder: loose.png"),
        ("photos/red/bad.jpg", "photos/red/bad.jpg: it is damaged"),
        ("photos/empty/.keep", "photos/empty holds no images"),
    ],
)
def test_a_bad_folder_is_refused_before_anything_is_written(fluidjax, photos, path, message):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).touch()
    assert message in fluidjax(*TRAIN, status=1).err and not Path("run").exists()


def test_a_data_sets_parts_are_not_classes(fluidjax, photos):
    Path("set/val").mkdir(parents=True)
    Path("photos").rename("set/train")
    assert "parts of a data set" in fluidjax("train", "model", "set", *TRAIN[3:], status=1).err


def test_a_table_may_list_the_images(fluidjax, photos):
    lines = [
        f"{path.parent.name},{path.relative_to('photos')}" for path in Path().glob("photos/*/*")
    ]
    Path("photos/list.csv").write_text("\n".join(["label,file", *lines]))
    run = library.train("model", "photos/list.csv", "run", epochs=2, size=4, **PLAIN)
    assert run.validation["accuracy"] == 1


def test_a_table_gives_a_model_whose_columns_go_by_name(fluidjax):
    networks.save_linear("model")
    rows = [f"{1000 * (n % 2) + n},{'yes' if n % 2 else 'no'},{n % 3}" for n in range(40)]
    Path("in.csv").write_text("\n".join(["income,pays,rooms", *rows]))
    done = fluidjax("train", "model", "in.csv", "--label", "pays", "--epochs", 12, "-o", "run")
    assert "8 held-out examples: accuracy 100.0%, AUC 1.0000" in done.out
    Path("new.csv").write_text("rooms,name,income\n1,Ann,1010\n")
    assert fluidjax("run", "run/model", "new.csv").out.startswith("row 1, Ann: yes")
    command = "train", "model", "in.csv", "--label", "income", "--columns", "rooms,rooms", "-o", "x"
    assert "--loss mse" in fluidjax(*command, status=1).err


def test_new_classes_do_not_train_the_old_head_unasked(fluidjax):
    digits = np.load(demo.DATA)
    data = {"image": digits["train_images"][:40], "label": digits["train_labels"][:40] % 5}
    with pytest.raises(FluidError, match="labels end at 4, but the model has 10 classes"):
        library.train(demo.MODEL, data, "old", loss="cross-entropy")
    run = library.train(demo.MODEL, data, "new", new_head=True, steps=1)
    assert library.load(run.model).run({"image": data["image"]})[0].shape == (40, 5)


def test_the_best_checkpoint_is_kept_and_exported(fluidjax):
    networks.save_linear("model", "softmax")
    x = np.float32([[1, 0], [0, 1]])
    contrary = {"validation": {"x": x, "label": [0, 0]}, "loss": "cross-entropy", "keep": 1}
    run = library.train("model", {"x": x, "label": [2, 2]}, "run", epochs=4, **contrary)
    assert sorted(Path("run/checkpoints").iterdir()) == [run.best, run.checkpoint]
    weight = read_checkpoint(run.best).values["w"]
    assert run.best.name == "step-00000001" and (read_model(run.model).params["w"] == weight).all()
    first, *rest = map(json.loads, Path("run/validation.jsonl").read_text().splitlines())
    assert first["loss"] == pytest.approx(-special.log_softmax(x @ weight, 1)[:, 0].mean())
    assert [result["epoch"] for result in rest] == [2, 3, 4]


def test_a_training_program_is_validated_in_test_mode(fluidjax):
    scores = networks.save_classifier("program")
    networks.save_sentences("data.npz", *networks.sentences())
    command = "train", "program", "data.npz", "--validation", "data.npz", "--fetch", scores
    best = fluidjax(*command, "-o", "run", "--json").json()["validation"]
    report = library.evaluate("run/model", "data.npz")
    assert [best[key] for key in ("loss", "accuracy", "roc_auc")] == pytest.approx(
        [report[key] for key in ("loss", "accuracy", "roc_auc")]
    )


@pytest.mark.parametrize("act", [None, "softmax"])
def test_evaluate_agrees_with_scipy(fluidjax, act):
    networks.save_linear("model", act)
    random = np.random.RandomState(1)
    x, labels = np.float32(random.randint(-3, 4, (200, 2))), random.randint(0, 3, 200)
    report = library.evaluate("model", {"x": x, "label": labels}, batch_size=64)
    scores = special.softmax(np.float64(x @ networks.WEIGHT), 1)
    areas = [
        stats.mannwhitneyu(own, rest).statistic / len(own) / len(rest)
        for own, rest in ((scores[labels == n, n], scores[labels != n, n]) for n in range(3))
    ]
    chosen = scores.argmax(1)
    assert report["accuracy"] == np.mean(chosen == labels)
    assert report["roc_auc"] == pytest.approx(np.mean(areas))
    assert report["loss"] == pytest.approx(-np.log(scores[range(200), labels]).mean(), rel=1e-6)
    assert report["classes"][1]["precision"] == np.mean(labels[chosen == 1] == 1)
    assert report["classes"][1]["recall"] == np.mean(chosen[labels == 1] == 1)


def test_evaluate_measures_a_regression(fluidjax):
    save_model(lambda x: x * 2, feeds={"x": [None, 1]})
    Path("in.csv").write_text("x,y\n1,2\n2,5\n3,8\n")
    report = fluidjax(
        "evaluate", "model", "in.csv", "--label", "y", "--batch-size", 2, "--json"
    ).json()
    assert [report[key] for key in ("mse", "mae", "r2")] == pytest.approx([5 / 3, 1, 1 - 5 / 18])


def test_evaluate_refuses_classes_that_the_model_lacks(fluidjax, photos):
    error = fluidjax("evaluate", "model", "photos", *TRAIN[5:], status=1).err
    assert "'blue', 'green', 'red', but the classes are 'a', 'b'" in error


def test_whole_measurements_are_split_at_random(fluidjax):
    networks.save_linear("model")
    data = {"x": np.ones((20, 2), "f"), "label": np.arange(60).reshape(20, 3)}
    run = library.train("model", data, "wide", loss="mse", validation_split=0.25)
    assert (run.validation["instances"], run.validation["accuracy"]) == (5, None)
    with networks.building() as (main, _):
        y = fluid.layers.fc(fluid.data("x", [None, 2]), 1, param_attr="w", bias_attr=False)
    main.set_interface(["x"], [y.name])
    write_model("one", main.to_proto(), {"w": np.ones((2, 1), "f")})
    data["label"] = np.arange(20)
    run = library.train("one", data, "narrow", loss="mse", validation_split=0.25)
    assert run.validation["instances"] == 5
