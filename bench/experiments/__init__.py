"""The papers' experiments at small scale. docs/experiments.md has the results."""
