"""The likelihood and the posterior of a family on some rows."""
