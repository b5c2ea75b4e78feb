"""A run's report.html: one file, with its figures inside."""

import base64
import html
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from coatprint.arrays import Image
from coatprint.files import write_atomically
from coatprint_training.runs import Run

matplotlib.rcParams["text.parse_math"] = False  # A cow may be called $5.

_STYLE = (
    "body{font:15px system-ui;max-width:70em;margin:auto;padding:1em}img{max-width:100%;margin:2px}"
    "table{border-collapse:collapse}td,th{padding:.2em .8em;text-align:left;border-bottom:1px solid #ddd}"
)
AGREEMENT_ONLY = (
    "A model labelled this data. All that follows is agreement with that model, and not accuracy."
)


class Report:
    def __init__(self, title: str) -> None:
        self._parts = [f"<!doctype html><meta charset=utf-8><style>{_STYLE}</style>"]
        self._add("title", title)
        self._add("h1", title)

    def __str__(self) -> str:
        return "\n".join(self._parts)

    def save(self, path: Path) -> None:
        write_atomically(path, str(self).encode(errors="replace"))  # A file's name need not be UTF-8.

    def heading(self, text: str) -> None:
        self._add("h2", text)

    def text(self, text: str) -> None:
        self._add("p", text)

    def table(self, rows: Iterable[Sequence[Any]]) -> None:
        lines = ("<tr>" + "".join(f"<td>{html.escape(str(cell))}" for cell in row) for row in rows)
        self._parts.append(f"<table>{''.join(lines)}</table>")

    def facts(self, heading: str, facts: Mapping[str, Any]) -> None:
        self.heading(heading)
        self.table(
            (name, json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value)
            for name, value in facts.items()
            if value is not None
        )

    def picture(self, image: Image) -> None:
        self._image("jpeg", cv2.imencode(".jpg", image)[1].tobytes())

    def figure(self, figure: Figure) -> None:
        figure.savefig(file := io.BytesIO(), format="png", dpi=90)
        self._image("png", file.getvalue())

    def curves(self, curves: Mapping[str, Sequence[Sequence[float]]]) -> None:
        self.heading("Training")
        figure, axes = panels(len(curves))
        for each, (name, points) in zip(axes, curves.items(), strict=True):
            each.plot(*np.array(points).T)
            each.set(title=name, xlabel="step")
        self.figure(figure)

    def _add(self, tag: str, text: str) -> None:
        self._parts.append(f"<{tag}>{html.escape(text)}</{tag}>")

    def _image(self, kind: str, content: bytes) -> None:
        self._parts.append(
            f'<img alt="" src="data:image/{kind};base64,{base64.b64encode(content).decode()}">'
        )


def results(
    run: Run, title: str, scored_on: str, metrics: dict[str, Any], caveat: str | None = None
) -> Report:
    """Begin a run's report."""
    report = Report(title)
    if caveat:
        report.text(caveat)
    report.facts(f"Results on {scored_on}", metrics)
    report.curves(run.curves())
    return report


def finish_run(run: Run, metrics: dict[str, Any], report: Report) -> None:
    report.facts("Settings", run.settings().model_dump())
    report.save(run.report)
    run.finish(metrics)


def panels(count: int, columns: int = 3, size: tuple[float, float] = (4, 3)) -> tuple[Figure, list[Any]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def as_text(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def strip(crops: Iterable[Image]) -> Image:
    return np.hstack([cv2.resize(crop, (160, 76), interpolation=cv2.INTER_AREA) for crop in crops])
