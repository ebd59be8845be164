"""Three ways to put a cache's pages into a mapping, without I/O.

vmio copies a huge page aside and moves it into place. The others are UFFDIO_COPY of small pages,
which it uses for the rest, and shared memory with minor faults.
"""

from collections.abc import Iterator
from functools import partial

from ..bench import Bench
from ..mapping import answer_of
from ..table import Row


def run(bench: Bench) -> Iterator[Row]:
    designs = ("huge", "copy", "minor")
    huge, *others = bench.alternate(
        *(partial(answer_of, bench, "map-designs", design, "1024") for design in designs))
    for name, unit, figure, scale in (("filling 1 GiB", "ms", "fill_s", 1e3),
                                      ("a random touch", "ns", "touch_s", 1e9),
                                      ("evicting 1 GiB", "ms", "evict_s", 1e3)):
        for design, other in zip(designs[1:], others):
            yield Row(name, unit, [one[figure] * scale for one in huge], None,
                      design, [one[figure] * scale for one in other])
