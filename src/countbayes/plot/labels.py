"""Names beside points, placed so that they hide neither each other nor any point."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from countbayes.numerics import Array
from countbayes.plot import style

_SIZE = 7.5
"""Of the text, in points."""
_LETTER_WIDTH = 0.62
"""In sizes. A browser chooses the font, so widths are estimated, on the wide side."""
_CAPITAL_WIDTH = 0.74
_GAP = 6
"""Points between a marker and its name."""
_CLEARANCE = 2.5
"""Points between a name and anything else."""
_LINES = sorted(range(-6, 7), key=abs)
"""How far up a name may be moved, in the order that is tried."""
_LINE_HEIGHT = 1.4 * _SIZE
_POINTS_AN_INCH = 72
_SURROUNDINGS = np.array([60, 95])
"""The most points across and down that ticks, titles and a legend take from the figure."""


def name_points(axes: Axes, points: Array, names: dict[int, str], most: int) -> None:
    """Write the first `most` of the `names` that there is room for.

    `points` has shape (point, 2), and `names` is by position in it. Call this last, once the axes
    have their scales and limits.
    """
    size = np.array(axes.figure.bbox.size) / axes.figure.dpi * _POINTS_AN_INCH - _SURROUNDINGS
    centres = (axes.transScale + axes.transLimits).transform(points) * size
    occupied = np.unique(centres.round() @ [1, 1j])  # thousands of points may share one place
    markers = np.column_stack([occupied.real, occupied.imag])
    taken: list[Bbox] = []
    for position, name in names.items():
        width = _SIZE * sum(_LETTER_WIDTH if c.islower() else _CAPITAL_WIDTH for c in name)
        for offset in (np.array([s * _GAP, n * _LINE_HEIGHT]) for n in _LINES for s in (1, -1)):
            x, y = centres[position] + offset
            box = Bbox.from_bounds(x if offset[0] > 0 else x - width, y - _SIZE / 2, width, _SIZE)
            is_inside = min(box.x0, box.y0) >= 0 and box.x1 <= size[0] and box.y1 <= size[1]
            room = box.padded(_CLEARANCE)
            if is_inside and not room.count_overlaps(taken) and not room.count_contains(markers):
                _write(axes, name, points[position], offset)
                taken.append(box)
                break
        if len(taken) == most:
            return


def _write(axes: Axes, name: str, place: Array, offset: Array) -> None:
    is_right = offset[0] > 0
    leader = {"arrowstyle": "-", "color": style.GREY, "linewidth": 0.6, "shrinkA": 0}
    text = axes.annotate(
        name,
        (place[0], place[1]),
        (offset[0], offset[1]),
        textcoords="offset points",
        fontsize=_SIZE,
        color=style.INK,
        horizontalalignment="left" if is_right else "right",
        verticalalignment="center",
        arrowprops=leader | {"relpos": (0 if is_right else 1, 0.5)} if offset[1] else None,
        bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.5},
    )
    text.set_in_layout(False)
    style.as_plain_text([text])
