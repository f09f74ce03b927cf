"""Normal random intercepts, `(1 | group)`."""
