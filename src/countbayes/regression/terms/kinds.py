"""Each kind of term, by the name under which formulas and saved files know it."""

from countbayes.regression.terms.base import Term
from countbayes.regression.terms.grouped import Grouped
from countbayes.regression.terms.smooth import Smooth
from countbayes.regression.terms.spatial import Spatial
from countbayes.regression.terms.temporal import Autoregression, RandomWalk

KINDS: dict[str, type[Term]] = {
    term.kind: term for term in (Grouped, Smooth, Autoregression, RandomWalk, Spatial)
}
