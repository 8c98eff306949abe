"""Speed against the memory floor and against peers. Run `python -m benchmarks`."""
