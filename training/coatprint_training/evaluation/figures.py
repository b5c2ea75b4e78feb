"""The paper's figures: the data's statistics, confusion matrices and UMAP."""

import warnings
from typing import Any

import numpy as np
from matplotlib import colormaps

from coatprint.arrays import Floats
from coatprint_training.data.crops import CropSet
from coatprint_training.report import Report, panels, strip

CONFUSED_PAIRS = 5
MAX_COWS_DRAWN = 200


def data_statistics(report: Report, data: CropSet) -> None:
    """Figures 8 and 9."""
    report.heading("The data")
    report.text(
        f"{len(data):,} crops of {len(data.cows)} cows; the mean size is "
        f"{data['width'].mean():.0f} x {data['height'].mean():.0f} pixels."
    )
    for column, names in (("camera", [each or "all" for each in data.cameras]), ("cow", data.cows)):
        names = names[:MAX_COWS_DRAWN]
        figure, (counts, *sizes) = panels(3, *((3, (4, 3)) if column == "camera" else (1, (12, 2.4))))
        groups = [data[column] == index for index in range(len(names))]
        counts.bar(range(1, len(names) + 1), [group.sum() for group in groups])
        counts.set_title(f"crops for each {column}")
        for axes, side in zip(sizes, ("width", "height"), strict=True):
            axes.boxplot([data[side][group] for group in groups], showfliers=False)
            axes.set_title(f"{side} in pixels")
        for axes in (counts, *sizes):
            _label(axes.set_xticks, names, first=1, rotation=90 * (column == "cow"))
        report.figure(figure)


def confusion(report: Report, title: str, test: CropSet, guesses: Floats, known: CropSet) -> None:
    """Figure 6: the matrix, and crops of the pairs that were confused most."""
    report.heading(title)
    truth = test["cow"]
    pairs, counts = np.unique(
        np.stack([truth, guesses], axis=1)[truth != guesses], axis=0, return_counts=True
    )
    cows = np.union1d(truth, guesses)[:MAX_COWS_DRAWN]
    drawn, matrix = np.isin(truth, cows) & np.isin(guesses, cows), np.zeros((len(cows), len(cows)))
    np.add.at(matrix, (np.searchsorted(cows, truth[drawn]), np.searchsorted(cows, guesses[drawn])), 1)
    figure, (axes,) = panels(1, size=(7, 6))
    figure.colorbar(axes.imshow(matrix / np.maximum(1, matrix.sum(axis=1, keepdims=True)), cmap="Blues"))
    axes.set(xlabel="taken for", ylabel="cow")
    _label(axes.set_xticks, [test.cows[cow] for cow in cows], rotation=90)
    _label(axes.set_yticks, [test.cows[cow] for cow in cows])
    report.figure(figure)
    for index in np.argsort(-counts, kind="stable")[:CONFUSED_PAIRS]:
        cow, other = pairs[index]
        report.text(
            f"{test.cows[cow]} (left) was taken for {test.cows[other]} (right) in {counts[index]} crops."
        )
        report.picture(strip(map(test.picture, np.flatnonzero((truth == cow) & (guesses == other))[:3])))
        if len(theirs := np.flatnonzero(known["cow"] == other)):
            report.picture(strip(map(known.picture, theirs[:: max(1, len(theirs) // 3)][:3])))


def naming(report: Report, curves: dict[str, Floats]) -> None:
    report.heading("Share named against share wrong")
    report.text("A third of the cows are strangers, and any name for one of them is wrong.")
    figure, (axes,) = panels(1, size=(6, 4))
    for name, (wrong, right) in curves.items():
        axes.plot(wrong, right, label=name)
    axes.set(xlim=(0, 0.1), ylim=(0, 1.02), xlabel="named wrong, of all", ylabel="named right, of the herd")
    axes.legend()
    report.figure(figure)


def projection(
    report: Report, train: tuple[Floats, Floats], test: tuple[Floats, Floats], right: Floats
) -> None:
    """Figures 7 and 10. Each set is its vectors and their cows."""
    from umap import UMAP  # It compiles itself when imported, which takes a while.

    report.heading("UMAP")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That a seed costs it its threads, and that its defaults may change.
        mapping = UMAP(n_neighbors=min(15, len(train[0]) - 1), init="pca", random_state=0).fit(train[0])
        points = mapping.transform(test[0])
    colours = colormaps["turbo"]
    figure, (left, middle, last) = panels(3, size=(4, 4))
    left.scatter(*mapping.embedding_.T, s=6, color=colours(train[1] * 0.618 % 1))
    middle.scatter(*points.T, s=6, color=colours(test[1] * 0.618 % 1))
    last.scatter(*points[right].T, s=6, color="0.85")
    last.scatter(*points[~right].T, s=14, color="red")
    for axes, title in zip((left, middle, last), ("training crops", "test crops", "mistakes"), strict=True):
        axes.set(title=title, xticks=[], yticks=[], xlim=left.get_xlim(), ylim=left.get_ylim())
    report.figure(figure)


def _label(set_ticks: Any, names: list[str], first: int = 0, rotation: int = 0) -> None:
    step = -(-len(names) // 50)
    shown = [name[:14].encode(errors="replace").decode() for name in names[::step]]
    set_ticks(range(first, first + len(names), step), shown, rotation=rotation, fontsize=7)
