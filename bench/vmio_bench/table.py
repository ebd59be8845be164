"""A benchmark's rows, as text and as JSON."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

RELATIONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
LAYOUT = "{:<54} {:<6} {:>12}  {:<12} {:>12} {:>6}  {:<9} {}"
HEADING = LAYOUT.format("", "unit", "vmio", "peer", "", "ratio", "target", "").rstrip()


@dataclass(frozen=True)
class Target:
    relation: str  # a key of RELATIONS
    bound: float
    of_ratio: bool = False  # else it bounds vmio's own figure

    def __str__(self) -> str:
        return f"{self.relation} {number(self.bound)}{'x' if self.of_ratio else ''}"


def at_least(bound: float) -> Target:
    return Target(">=", bound)


def at_most(bound: float) -> Target:
    return Target("<=", bound)


def times_peer(bound: float, relation: str = ">=") -> Target:
    return Target(relation, bound, of_ratio=True)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{round(value, 4):.4g}"


def spread(samples: Sequence[float]) -> float:
    """The median distance from the median, as a share of it."""
    middle = median(samples)
    return median(abs(sample - middle) for sample in samples) / abs(middle) if middle else 0


def summary(samples: Sequence[float]) -> str:
    if not samples:
        return ""
    return number(median(samples)) + (f" ±{spread(samples):<3.0%}" if len(samples) > 1 else " " * 5)


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    samples: Sequence[float]
    target: Target | None = None
    peer: str = ""
    peer_samples: Sequence[float] = ()  # in the same order of rounds

    @property
    def ratio(self) -> float | None:
        """The median of the rounds' own ratios, so that a disturbance hits both sides of each."""
        if not self.peer_samples or not all(self.peer_samples):
            return None
        return median(ours / theirs for ours, theirs in zip(self.samples, self.peer_samples))

    @property
    def met(self) -> bool | None:
        if not self.target:
            return None
        figure = self.ratio if self.target.of_ratio else median(self.samples)
        return figure is not None and RELATIONS[self.target.relation](figure, self.target.bound)

    def __str__(self) -> str:
        return LAYOUT.format(
            self.name, self.unit, summary(self.samples), self.peer, summary(self.peer_samples),
            "" if self.ratio is None else f"{self.ratio:.2f}", str(self.target or ""),
            {None: "", True: "met", False: "MISSED"}[self.met]).rstrip()

    def as_json(self) -> dict[str, object]:
        def describe(name: str, samples: Sequence[float]) -> dict[str, object]:
            return {"name": name, "median": median(samples), "spread": spread(samples),
                    "samples": list(samples)}

        return {
            "name": self.name,
            "unit": self.unit,
            "vmio": describe("vmio", self.samples),
            "peer": describe(self.peer, self.peer_samples) if self.peer else None,
            "ratio": self.ratio,
            "target": str(self.target) if self.target else None,
            "met": self.met,
        }
