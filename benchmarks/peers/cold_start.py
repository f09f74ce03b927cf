"""From the eBay file to a posterior table with PyMC and nutpie, as a process of its own."""

import arviz

from benchmarks import problems
from benchmarks.peers import nuts

if __name__ == "__main__":
    sample, _ = nuts.run_nutpie(nuts.compiled(problems.ebay()), 4000, "diag", 400)
    table = arviz.summary(arviz.from_dict({"posterior": {"beta": sample.draws}}), round_to="none")
    print(table.to_csv())
