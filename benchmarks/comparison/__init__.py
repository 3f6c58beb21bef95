"""Measures Gleaner beside its peers. `scripts/compare` is the command."""
