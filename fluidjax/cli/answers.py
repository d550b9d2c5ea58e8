"""Answers and scores, as people read them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fluidjax.cli import output
from fluidjax.workflows.answers.readers import Record

_CLASSES_SHOWN, _MISTAKES_SHOWN, _VALUES_SHOWN = 30, 5, 16


def lines(record: Record) -> Iterator[str]:
    where = [str(record["file"])] if "file" in record else []
    where += [f"{key} {record[key]}" for key in ("image", "row") if key in record]
    where += [*filter(None, record.get("columns", {}).values())][:1]
    title = ", ".join(where)
    if "error" in record:
        yield f"{title}: skipped"
    elif "boxes" in record:
        count = len(record["boxes"])
        yield f"{title}: {count} box{'es' * (count != 1)}"
        for box in record["boxes"]:
            left, top, right, bottom = map(round, box["box"])
            yield f"  {ranked(box)} from ({left}, {top}) to ({right}, {bottom})"
    else:
        areas = (f"{_name(area)} {area['fraction']:.1%}" for area in record.get("areas", ()))
        values = (f"{name} {_value(x)}" for name, x in record.get("outputs", {}).items())
        yield f"{title}: {', '.join([*map(ranked, record.get('classes', ())), *areas, *values])}"


def ranked(entry: Record) -> str:
    return f"{_name(entry)} {entry['score']:.3f}"


def _name(entry: Record) -> str:
    return str(entry["label"] or f"class {entry['class']}")


def _value(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return f"{value:.7g}" if isinstance(value, float) else str(value)
    return " ".join(np.array2string(value, precision=5, threshold=_VALUES_SHOWN).split())


def scores(result: Mapping[str, Any]) -> str:
    """The figures that a result has, on one line."""
    forms = {
        "accuracy": "accuracy {:.1%}",
        "top5_accuracy": "top-5 accuracy {:.1%}",
        "roc_auc": "AUC {:.4f}",
        "loss": "loss {:.4g}",
        "mse": "mean squared error {:.4g}",
        "mae": "mean absolute error {:.4g}",
        "r2": "R^2 {:.4f}",
    }
    known = {key: form for key, form in forms.items() if result.get(key) is not None}
    return ", ".join(form.format(result[key]) for key, form in known.items())


def print_evaluation(report: Mapping[str, Any]) -> None:
    output.say(f"{output.counted(report['instances'], 'instance')}: {scores(report)}", "bold")
    names = {row["class"]: _name(row) for row in report.get("classes", ())}
    if not (classes := [row for row in report.get("classes", ()) if row["count"]]):
        return
    title = "\nEach class"
    if len(classes) > _CLASSES_SHOWN:
        classes = sorted(classes, key=lambda row: row["recall"])[:_CLASSES_SHOWN]
        title = f"\nThe {_CLASSES_SHOWN} classes with the lowest recall"
    forms = {"count": "{:,}", "precision": "{:.1%}", "recall": "{:.1%}", "roc_auc": "{:.4f}"}
    rows = (
        [_name(row), *("" if row[key] is None else f.format(row[key]) for key, f in forms.items())]
        for row in classes
    )
    output.print_table(["", "instances", "precision", "recall", "AUC"], rows, title)
    mistakes = [
        (row["count"], f"{names[row['class']]} taken for {names[row['predicted']]}")
        for row in report["mistakes"][:_MISTAKES_SHOWN]
    ]
    if mistakes:
        output.print_table(["", ""], mistakes, "\nThe commonest mistakes")
