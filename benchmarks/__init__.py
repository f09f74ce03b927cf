"""Speed and agreement beside other software. Run `python -m benchmarks --help`."""
