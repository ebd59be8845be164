"""One module for each benchmark, found by its name.

A module's docstring is its help. It has `run(bench: Bench) -> Iterator[Row]`, and may have
`add_arguments(parser)` and `ROUNDS`.
"""
