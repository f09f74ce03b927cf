"""Reports and matplotlib's global settings leave each other alone."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import matplotlib
import pytest
from matplotlib.figure import Figure

import countbayes as cb
from countbayes.reporting.pictures import picture


def test_pictures_drawn_at_once_keep_their_own_settings():
    both_drawing = threading.Barrier(2, timeout=0.5)
    salts = {}

    def draw(caption):
        def meet(_):
            with suppress(threading.BrokenBarrierError):
                both_drawing.wait()
            salts[caption] = matplotlib.rcParams["svg.hashsalt"]

        figure = Figure()
        figure.canvas.mpl_connect("draw_event", meet)
        picture(figure, caption)

    before = repr(matplotlib.rcParams)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(draw, "ab"))
    assert salts == {"a": "a", "b": "b"}
    assert repr(matplotlib.rcParams) == before


@pytest.mark.parametrize("model", ["rates", "regression"])
def test_a_report_needs_no_latex(tmp_path, model):
    data = {"y": [0, 3, 9, 2, 300, 5], "cost_%": [1, 2, 3, 4, 5, 60], "g": ["$a$", "b_1"] * 3}
    if model == "rates":
        fit = cb.shrink(data["y"], exposure=data["cost_%"], prior="gamma")
    else:
        fit = cb.regress("y ~ `cost_%` + g", data, family="poisson", method="laplace", seed=1)

    def words():
        page = cb.report(fit, tmp_path / "page.html").read_text(encoding="utf-8")
        return [
            text for text in re.findall(r">([^<>]+)</text>", page) if re.search("[a-z]{2}", text)
        ]

    plain = words()
    with matplotlib.rc_context({"text.usetex": True}):
        assert words() == plain != []
        assert matplotlib.rcParams["text.usetex"]
