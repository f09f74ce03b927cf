"""Figures as inline SVG. Their text stays text, so the reader's own fonts draw any script."""

import io
import re
import threading
import warnings

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from countbayes.reporting.content import Picture

_MOST_VECTOR_POINTS = 700
# matplotlib's settings and Python's warning filters belong to the process. Two threads that
# changed them at once would each restore what the other had set.
_ONE_AT_A_TIME = threading.Lock()


def picture(figure: Figure, caption: str) -> Picture:
    """The figure as SVG. Lines of very many points are drawn as an image inside it."""
    for axes in figure.axes:
        for line in axes.findobj(Line2D):
            if np.size(line.get_xdata()) > _MOST_VECTOR_POINTS:
                line.set_rasterized(True)
    buffer = io.StringIO()
    # The salt keeps ids the same from run to run, and apart from figure to figure.
    with (
        _ONE_AT_A_TIME,
        matplotlib.rc_context(
            {"svg.fonttype": "none", "svg.hashsalt": caption, "svg.image_inline": True}
        ),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(buffer, format="svg", dpi=130, metadata=metadata)
    svg = buffer.getvalue()
    return Picture(caption, re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]))
