"""Lays a pipeline out in layers from left to right, in pixels. Pure.

Many steps with the same links share one frame, and a long pipeline wraps into rows, like text.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

STEP_HEIGHT = 44
MAX_WIDTH = 1130  # a row is wider only where too many links would have to wrap
_STEP_GAP = 8
_LAYER_GAP = 40
_MAX_LAYER_GAP = 100
_MARGIN = 12
_LANE_GAP = 6
_MAX_LANES = 6
_MIN_FRAMED = 7
_MAX_FRAME_WIDTH = 720
_SWEEPS = 4


class Link(NamedTuple):
    upstream: str
    job: str
    kind: str


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Line(NamedTuple):
    """The part of one or more links that leads from one layer to the next."""

    kind: str
    path: str  # in SVG's notation
    arrow: tuple[int, int] | None  # where it meets a step or a frame


class Layout(NamedTuple):
    width: int
    height: int
    steps: dict[str, Box]
    frames: list[Box]
    lines: list[Line]


@dataclass(eq=False)
class _Node:
    """A step, a frame of steps or, with no jobs, the place where a long link passes through a layer."""

    jobs: Sequence[str] = ()
    layer: int = 0
    width: int = 0
    height: int = 0
    columns: int = 1
    x: int = 0
    y: int = 0
    row: int = 0
    sources: dict[tuple["_Node", str], None] = field(default_factory=dict)  # with the kind; an ordered set
    targets: dict[tuple["_Node", str], None] = field(default_factory=dict)

    @property
    def padding(self) -> int:
        return _STEP_GAP if len(self.jobs) > 1 else 0

    @property
    def port(self) -> int:
        """The height at which links meet it."""
        return self.y + (self.padding + STEP_HEIGHT // 2 if self.jobs else 0)


_Layers = list[list[_Node]]


@lru_cache(maxsize=32)  # a live page asks for the same layout every second
def lay_out(jobs: tuple[str, ...], links: tuple[Link, ...], step_width: int) -> Layout:
    """Upstreams must come first in `jobs`."""
    layers = _layers(*_nodes(jobs, links, step_width))
    _reduce_crossings(layers)
    lines = list(_place(layers))
    nodes = [node for layer in layers for node in layer]
    steps = {job: box for node in nodes for job, box in _boxes(node, step_width)}
    return Layout(
        max(node.x + node.width for node in nodes) + _margin(layers),
        max(node.y + node.height for node in nodes) + _MARGIN,
        {job: steps[job] for job in jobs},
        [Box(node.x, node.y, node.width, node.height) for node in nodes if node.padding],
        lines,
    )


def _nodes(
    jobs: Sequence[str], links: Sequence[Link], step_width: int
) -> tuple[list[_Node], list[tuple[_Node, _Node, str]]]:
    links_of: dict[str, set[Link]] = {job: set() for job in jobs}
    for link in links:
        links_of[link.job].add(link._replace(job=""))
        links_of[link.upstream].add(link._replace(upstream=""))
    alike = defaultdict(list)
    for job in jobs:
        alike[frozenset(links_of[job])].append(job)
    node_of: dict[str, _Node] = {}
    for members in alike.values():
        if len(members) < _MIN_FRAMED:
            node_of |= {job: _Node([job], width=step_width, height=STEP_HEIGHT) for job in members}
        else:
            node_of |= dict.fromkeys(members, _frame(sorted(members, key=_natural_order), step_width))
    edges = dict.fromkeys((node_of[link.upstream], node_of[link.job], link.kind) for link in links)
    return list(dict.fromkeys(node_of[job] for job in jobs)), list(edges)


def _natural_order(job: str) -> str:
    """Puts part_2 before part_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), job)


def _frame(jobs: Sequence[str], step_width: int) -> _Node:
    columns = max(1, min(_MAX_FRAME_WIDTH // (step_width + _STEP_GAP), -(-len(jobs) // _MIN_FRAMED)))
    rows = -(-len(jobs) // columns)
    width, height = columns * (step_width + _STEP_GAP), rows * (STEP_HEIGHT + _STEP_GAP)
    return _Node(jobs, width=width + _STEP_GAP, height=height + _STEP_GAP, columns=columns)


def _layers(nodes: list[_Node], edges: list[tuple[_Node, _Node, str]]) -> _Layers:
    """Also connects the nodes, each only to those of the next layer."""
    above, below = defaultdict(list), defaultdict(list)
    for source, target, _ in edges:
        above[target].append(source)
        below[source].append(target)
    for node in nodes:
        node.layer = max((source.layer + 1 for source in above[node]), default=0)
    for node in nodes:
        if not above[node]:
            node.layer = min((target.layer - 1 for target in below[node]), default=0)
    # Long links of one kind share a line: that to their target, or that from their source.
    passing: dict[object, _Node] = {}
    for source, target, kind in edges:
        shared = (None, target) if len(above[target]) > len(below[source]) else (source, None)
        between = range(source.layer + 1, target.layer)
        route = [passing.setdefault((shared, kind, layer), _Node(layer=layer)) for layer in between]
        for left, right in pairwise([source, *route, target]):
            left.targets[right, kind] = right.sources[left, kind] = None
    layers: _Layers = [[] for _ in range(max(node.layer for node in nodes) + 1)]
    for node in (*nodes, *passing.values()):
        layers[node.layer].append(node)
    return layers


def _reduce_crossings(layers: _Layers) -> None:
    """Sorts each layer by the mean position of its neighbours, back and forth, and keeps the best order."""
    best, fewest = list(layers), _count_crossings(layers)
    for sweep in range(2 * _SWEEPS):
        if not fewest:
            break
        is_forward = sweep % 2 == 0
        order = range(len(layers))
        for fixed, free in pairwise(order if is_forward else reversed(order)):
            layers[free] = _by_neighbours(layers[free], layers[fixed], is_forward)
        if (crossings := _count_crossings(layers)) < fewest:
            best, fewest = list(layers), crossings
    layers[:] = best


def _by_neighbours(layer: list[_Node], fixed: list[_Node], is_forward: bool) -> list[_Node]:
    """A node with no neighbour in `fixed` keeps its place."""
    position = {node: index for index, node in enumerate(fixed)}
    means = {
        node: fmean(position[other] for other, _ in neighbours)
        for node in layer
        if (neighbours := node.sources if is_forward else node.targets)
    }
    moved = iter(sorted(means, key=means.__getitem__))
    return [next(moved) if node in means else node for node in layer]


def _count_crossings(layers: _Layers) -> int:
    crossings = 0
    for left, right in pairwise(layers):
        position = {node: index for index, node in enumerate(right)}
        earlier = Counter[int]()
        for node in left:
            ends = [position[target] for target, _ in node.targets]
            crossings += sum(count for other, count in earlier.items() for end in ends if other > end)
            earlier.update(ends)
    return crossings


def _lanes(layer: list[_Node]) -> list[list[tuple[_Node, _Node, str]]]:
    """The links that leave a layer, bundled by their source or by their target, whichever gives fewer."""
    by_source, by_target = defaultdict(list), defaultdict(list)
    for source in layer:
        for target, kind in source.targets:
            by_source[source, kind].append((source, target, kind))
            by_target[target, kind].append((source, target, kind))
    return min(list(by_source.values()), list(by_target.values()), key=len)


def _width(layer: list[_Node]) -> int:
    return max(node.width for node in layer)


def _gap_after(layer: list[_Node]) -> int:
    """Many links need more room."""
    return min(_MAX_LAYER_GAP, _LAYER_GAP + 4 * max(0, sum(len(node.targets) for node in layer) - 1))


def _rows(layers: _Layers) -> Iterator[_Layers]:
    start = 0
    while start < len(layers):
        end, width = None, 4 * _MARGIN
        for index in range(start, len(layers)):
            width += _width(layers[index])
            if end and width > MAX_WIDTH:
                break
            if len(_lanes(layers[index])) <= _MAX_LANES:  # the last layer has none
                end = index + 1
            width += _gap_after(layers[index])
        assert end
        yield layers[start:end]
        start = end


def _margin(layers: _Layers) -> int:
    """At each side. It holds the links that wrap."""
    lanes = max(len(_lanes(row[-1])) for row in _rows(layers))
    return _MARGIN + (lanes + 1) * _LANE_GAP if lanes else _MARGIN


def _place(layers: _Layers) -> Iterator[Line]:
    """Gives each node its position, and yields the lines."""
    margin, top, rows = _margin(layers), _MARGIN, list(_rows(layers))
    corners = []
    for number, row in enumerate(rows):
        x = margin
        for layer in row:
            _stack(layer, number, x, top)
            x += _width(layer) + _gap_after(layer)
        bottom = max(node.y + node.height for layer in row for node in layer)
        corners.append((row[-1][0].x + _width(row[-1]), bottom))
        top = bottom + 2 * _MARGIN + (len(_lanes(row[-1])) - 1) * _LANE_GAP
    for row, (right, bottom) in zip(rows, corners, strict=True):
        for layer in row[:-1]:
            yield from _curves(layer)
        yield from _wrapping_lines(_lanes(row[-1]), margin, right, bottom)


def _stack(layer: list[_Node], row: int, x: int, top: int) -> None:
    """Each node is level with its highest source if there is room, so that a chain is straight."""
    y = top + _STEP_GAP - layer[0].padding
    for node in layer:
        level = min((source.port for source, _ in node.sources if source.row == row), default=0)
        node.row, node.x, node.y = row, x, max(y, level - (node.port - node.y))
        y = node.y + node.height + _STEP_GAP + (0 if node.jobs else 2)


def _entry(target: _Node, kind: str) -> int:
    """Each kind of link meets a step at a height of its own."""
    kinds = list(dict.fromkeys(kind for _, kind in sorted(target.sources, key=lambda each: each[0].port)))
    return target.port + 9 * kinds.index(kind) - 9 * (len(kinds) - 1) // 2


def _line(source: _Node, target: _Node, kind: str, middle: str) -> Line:
    arrow = (target.x, _entry(target, kind)) if target.jobs else None
    return Line(kind, f"M{source.x + source.width} {source.port}{middle}H{target.x}", arrow)


def _curves(layer: list[_Node]) -> Iterator[Line]:
    right = layer[0].x + _width(layer)
    for source in layer:
        for target, kind in source.targets:
            end, y = target.x - 8, _entry(target, kind)
            bend = (right + end) // 2
            yield _line(source, target, kind, f"H{right}C{bend} {source.port} {bend} {y} {end} {y}")


def _wrapping_lines(
    lanes: list[list[tuple[_Node, _Node, str]]], left: int, right: int, bottom: int
) -> Iterator[Line]:
    """From the end of a row, back below it, to the start of the next."""
    for number, lane in enumerate(lanes):
        outer = (len(lanes) - 1 - number) * _LANE_GAP
        back = f"H{right + _MARGIN + outer}V{bottom + _MARGIN + 4 + outer}H{left - 16 - number * _LANE_GAP}"
        for source, target, kind in lane:
            yield _line(source, target, kind, f"{back}V{_entry(target, kind)}")


def _boxes(node: _Node, step_width: int) -> Iterator[tuple[str, Box]]:
    for index, job in enumerate(node.jobs):
        row, column = divmod(index, node.columns)
        x = node.x + node.padding + column * (step_width + _STEP_GAP)
        y = node.y + node.padding + row * (STEP_HEIGHT + _STEP_GAP)
        yield job, Box(x, y, step_width, STEP_HEIGHT)
