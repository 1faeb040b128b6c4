"""What all plots share: colours, axes, and users' names as plain text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter
from numpy.typing import ArrayLike, NDArray

from cellpost.api import results
from cellpost.api.results import Result
from cellpost_io.errors import InputError
from cellpost_io.storage import PathLike

BLUE, ORANGE, GREY, INK = "#2a6fb0", "#d9662b", "#a3abb5", "#1f2933"
PALETTE = (BLUE, ORANGE, "#2f9e77", "#b05fa8", "#d9a520", "#56b4e9", "#8c5a3c", "#e377a2", "#7a8f2b", "#4b3f8f")

_LONGEST_NAME = 24


class NothingToPlot(InputError):
    """The result has no data for a plot. The report shows the reason in its place."""


def opened(result: PathLike | Result, command: str) -> Result:
    found = results.open(result)
    if found.manifest["command"] != command:
        raise NothingToPlot(f"This plot is for results of {command}, and {found.location} is not one.")
    return found


def panels(columns: int = 1, rows: int = 1, *, height: float = 3.3, **shared: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["left", "bottom"]].set_color(GREY)
        panel.tick_params(color=GREY, labelsize=9)
    return figure, axes


def title(panel: Axes, text: str) -> None:
    panel.set_title(text, loc="left", fontsize=10, fontweight="bold", color=INK)


def plain(name: object) -> str:
    r"""A user's name as short, printable text that Matplotlib does not take for mathematics.

    >>> plain("$x$\n")
    '\\$x\\$?'
    """
    text = "".join(character if character.isprintable() else "?" for character in str(name))
    return (text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…").replace("$", r"\$")


def count_scale(panel: Axes, which: str, *values: ArrayLike) -> None:
    """Make the axes in `which` logarithmic, but linear below 1 so that zeros show, and fit them to `values`."""
    low, high = min(np.min(each) for each in values), max(np.max(each) for each in values)
    limits = low / 1.5 if low > 2 else -0.15, max(high * 1.5, 2)
    for name in which:
        axis: Axis = getattr(panel, f"{name}axis")
        getattr(panel, f"set_{name}scale")("symlog", linthresh=1, linscale=0.5)
        steps = (1, 2, 5) if limits[1] < 200 * max(limits[0], 1) else (1,)
        ticks = [0, *(step * 10**power for power in range(13) for step in steps)]
        axis.set_ticks([tick for tick in ticks if limits[0] <= tick <= limits[1]])
        axis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
        panel.set(**{f"{name}lim": limits})


def short(count: float) -> str:
    """
    >>> short(500), short(20_000), short(1e6)
    ('500', '20k', '1M')
    """
    return f"{count / 1e6:g}M" if count >= 1e6 else f"{count / 1e3:g}k" if count >= 1e3 else f"{count:g}"


def diagonal(panel: Axes) -> None:
    panel.plot(panel.get_xlim(), panel.get_xlim(), color=INK, linewidth=0.7, linestyle="--")


def dots(panel: Axes, x: ArrayLike, y: ArrayLike, colour: Any = BLUE, *, among: int = 0, **options: Any) -> Any:
    """A scatter whose dots shrink as they get more."""
    size = float(np.clip(12_000 / max(among or np.size(x), 1), 1.5, 24))
    return panel.scatter(x, y, size, colour, linewidths=0, alpha=options.pop("alpha", 0.8), **options)


def legend(where: Axes | Figure, entries: Iterable[tuple[str, str]], **options: Any) -> None:
    """Name colours."""
    names, colours = zip(*entries, strict=True)
    handles = [Line2D([], [], marker="o", markersize=5, linestyle="", color=colour) for colour in colours]
    where.legend(handles, names, frameon=False, fontsize=9, title_fontsize=9, handletextpad=0.1, **options)


def grouping(cells: pa.Table, names: Sequence[str]) -> str | None:
    """The first of these columns that the cells have."""
    return next((name for name in names if name in cells.column_names), None)


def group_colours(groups: pa.ChunkedArray) -> tuple[NDArray[Any], list[tuple[str, str]]]:
    """A colour for each cell, and the legend's entries. The largest groups get a colour; the rest are grey."""
    sizes = pc.value_counts(groups.drop_null())
    shown = sizes.field("values").take(np.argsort(-np.asarray(sizes.field("counts")), kind="stable")[: len(PALETTE)])
    shown = shown.sort()
    codes = np.asarray(pc.index_in(groups, shown).fill_null(len(PALETTE)))
    entries = list(zip(map(plain, shown.to_pylist()), PALETTE, strict=False))
    return to_rgba_array([*PALETTE, GREY])[codes], entries + [("other", GREY)] * bool((codes == len(PALETTE)).any())
