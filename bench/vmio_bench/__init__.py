"""Measures vmio against its peers. Run it as scripts/bench."""
