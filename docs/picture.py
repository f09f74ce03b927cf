"""Draw the README's picture: python docs/picture.py [FILE]"""

import sys
from pathlib import Path

import countbayes as cb

districts = cb.simulate.districts(60, seed=1)
fit = cb.shrink(districts["cases"], exposure=districts["expected"])
table = fit.summary()

figure = cb.plot.funnel(fit)
(axes,) = figure.axes
axes.collections[0].remove()  # the shaded range
raw, limits = axes.lines[0], axes.lines[1:]
raw.set(color="#D55E00", markerfacecolor="white", markeredgewidth=1, alpha=1, label="raw rate")
for line in limits:
    line.set(color="#8C8C8C", linewidth=0.8)
axes.vlines(table["exposure"], table["raw_rate"], table["estimate"], "#E8B896", lw=1, zorder=1)
axes.plot(table["exposure"], table["estimate"], "o", color="#0072B2", ms=4, label="shrunken rate")

axes.set(xlabel="Size of the district (expected cases)", ylabel="Cases / expected")
axes.xaxis.set_major_formatter("{x:g}")
axes.set_title("Small districts borrow from the rest; large ones keep their own rate", fontsize=11)
figure.legends.clear()
handles = [raw, axes.lines[-1], *(line for line in limits if line.get_label()[0] != "_")]
figure.legend(handles=handles, loc="outside right center", frameon=False, fontsize=9)
figure.set_size_inches(8.4, 3.1)
figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)
figure.savefig(sys.argv[1] if sys.argv[1:] else Path(__file__).with_suffix(".png"), dpi=130)
