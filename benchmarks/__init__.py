"""Timings on seeded synthetic data, beside other evaluators. Run `python -m benchmarks`."""
