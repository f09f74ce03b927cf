"""Count regression: families, designs, priors, fits, prediction and checks."""
