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
class _Vertex:
    """A step, a frame of steps or, with no jobs, the place where a long link passes through a layer."""

    jobs: Sequence[str] = ()
    layer: int = 0
    width: int = 0
    height: int = 0
    columns: int = 1
    x: int = 0
    y: int = 0
    row: int = 0
    sources: dict[tuple["_Vertex", str], None] = field(default_factory=dict)  # with the kind; an ordered set
    targets: dict[tuple["_Vertex", str], None] = field(default_factory=dict)

    @property
    def padding(self) -> int:
        return _STEP_GAP if len(self.jobs) > 1 else 0

    @property
    def port(self) -> int:
        """The height at which links meet it."""
        return self.y + (self.padding + STEP_HEIGHT // 2 if self.jobs else 0)


_Layers = list[list[_Vertex]]


@lru_cache(maxsize=32)  # a live page asks for the same layout every second
def lay_out(jobs: tuple[str, ...], links: tuple[Link, ...], step_width: int) -> Layout:
    """Upstreams must come first in `jobs`."""
    layers = _layers(*_vertices(jobs, links, step_width))
    _reduce_crossings(layers)
    lines = list(_place(layers))
    vertices = [vertex for layer in layers for vertex in layer]
    steps = {job: box for vertex in vertices for job, box in _boxes(vertex, step_width)}
    return Layout(
        max(vertex.x + vertex.width for vertex in vertices) + _margin(layers),
        max(vertex.y + vertex.height for vertex in vertices) + _MARGIN,
        {job: steps[job] for job in jobs},
        [Box(vertex.x, vertex.y, vertex.width, vertex.height) for vertex in vertices if vertex.padding],
        lines,
    )


def _vertices(
    jobs: Sequence[str], links: Sequence[Link], step_width: int
) -> tuple[list[_Vertex], list[tuple[_Vertex, _Vertex, str]]]:
    links_of: dict[str, set[Link]] = {job: set() for job in jobs}
    for link in links:
        links_of[link.job].add(link._replace(job=""))
        links_of[link.upstream].add(link._replace(upstream=""))
    alike = defaultdict(list)
    for job in jobs:
        alike[frozenset(links_of[job])].append(job)
    vertex_of: dict[str, _Vertex] = {}
    for members in alike.values():
        if len(members) < _MIN_FRAMED:
            vertex_of |= {job: _Vertex([job], width=step_width, height=STEP_HEIGHT) for job in members}
        else:
            vertex_of |= dict.fromkeys(members, _frame(sorted(members, key=_natural_order), step_width))
    edges = dict.fromkeys((vertex_of[link.upstream], vertex_of[link.job], link.kind) for link in links)
    return list(dict.fromkeys(vertex_of[job] for job in jobs)), list(edges)


def _natural_order(job: str) -> str:
    """Puts part_2 before part_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), job)


def _frame(jobs: Sequence[str], step_width: int) -> _Vertex:
    columns = max(1, min(_MAX_FRAME_WIDTH // (step_width + _STEP_GAP), -(-len(jobs) // _MIN_FRAMED)))
    rows = -(-len(jobs) // columns)
    width, height = columns * (step_width + _STEP_GAP), rows * (STEP_HEIGHT + _STEP_GAP)
    return _Vertex(jobs, width=width + _STEP_GAP, height=height + _STEP_GAP, columns=columns)


def _layers(vertices: list[_Vertex], edges: list[tuple[_Vertex, _Vertex, str]]) -> _Layers:
    """Also connects the vertices, each only to those of the next layer."""
    above, below = defaultdict(list), defaultdict(list)
    for source, target, _ in edges:
        above[target].append(source)
        below[source].append(target)
    for vertex in vertices:
        vertex.layer = max((source.layer + 1 for source in above[vertex]), default=0)
    for vertex in vertices:
        if not above[vertex]:
            vertex.layer = min((target.layer - 1 for target in below[vertex]), default=0)
    # Long links of one kind share a line: that to their target, or that from their source.
    passing: dict[object, _Vertex] = {}
    for source, target, kind in edges:
        shared = (None, target) if len(above[target]) > len(below[source]) else (source, None)
        between = range(source.layer + 1, target.layer)
        route = [passing.setdefault((shared, kind, layer), _Vertex(layer=layer)) for layer in between]
        for left, right in pairwise([source, *route, target]):
            left.targets[right, kind] = right.sources[left, kind] = None
    layers: _Layers = [[] for _ in range(max(vertex.layer for vertex in vertices) + 1)]
    for vertex in (*vertices, *passing.values()):
        layers[vertex.layer].append(vertex)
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


def _by_neighbours(layer: list[_Vertex], fixed: list[_Vertex], is_forward: bool) -> list[_Vertex]:
    """A vertex with no neighbour in `fixed` keeps its place."""
    position = {vertex: index for index, vertex in enumerate(fixed)}
    means = {
        vertex: fmean(position[other] for other, _ in neighbours)
        for vertex in layer
        if (neighbours := vertex.sources if is_forward else vertex.targets)
    }
    moved = iter(sorted(means, key=means.__getitem__))
    return [next(moved) if vertex in means else vertex for vertex in layer]


def _count_crossings(layers: _Layers) -> int:
    crossings = 0
    for left, right in pairwise(layers):
        position = {vertex: index for index, vertex in enumerate(right)}
        earlier = Counter[int]()
        for vertex in left:
            ends = [position[target] for target, _ in vertex.targets]
            crossings += sum(count for other, count in earlier.items() for end in ends if other > end)
            earlier.update(ends)
    return crossings


def _lanes(layer: list[_Vertex]) -> list[list[tuple[_Vertex, _Vertex, str]]]:
    """The links that leave a layer, bundled by their source or by their target, whichever gives fewer."""
    by_source, by_target = defaultdict(list), defaultdict(list)
    for source in layer:
        for target, kind in source.targets:
            by_source[source, kind].append((source, target, kind))
            by_target[target, kind].append((source, target, kind))
    return min(list(by_source.values()), list(by_target.values()), key=len)


def _width(layer: list[_Vertex]) -> int:
    return max(vertex.width for vertex in layer)


def _gap_after(layer: list[_Vertex]) -> int:
    """Many links need more room."""
    return min(_MAX_LAYER_GAP, _LAYER_GAP + 4 * max(0, sum(len(vertex.targets) for vertex in layer) - 1))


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
    """Gives each vertex its position, and yields the lines."""
    margin, top, rows = _margin(layers), _MARGIN, list(_rows(layers))
    corners = []
    for number, row in enumerate(rows):
        x = margin
        for layer in row:
            _stack(layer, number, x, top)
            x += _width(layer) + _gap_after(layer)
        bottom = max(vertex.y + vertex.height for layer in row for vertex in layer)
        corners.append((row[-1][0].x + _width(row[-1]), bottom))
        top = bottom + 2 * _MARGIN + (len(_lanes(row[-1])) - 1) * _LANE_GAP
    for row, (right, bottom) in zip(rows, corners, strict=True):
        for layer in row[:-1]:
            yield from _curves(layer)
        yield from _wrapping_lines(_lanes(row[-1]), margin, right, bottom)


def _stack(layer: list[_Vertex], row: int, x: int, top: int) -> None:
    """Each vertex is level with its highest source if there is room, so that a chain is straight."""
    y = top + _STEP_GAP - layer[0].padding
    for vertex in layer:
        level = min((source.port for source, _ in vertex.sources if source.row == row), default=0)
        vertex.row, vertex.x, vertex.y = row, x, max(y, level - (vertex.port - vertex.y))
        y = vertex.y + vertex.height + _STEP_GAP + (0 if vertex.jobs else 2)


def _entry(target: _Vertex, kind: str) -> int:
    """Each kind of link meets a step at a height of its own."""
    kinds = list(dict.fromkeys(kind for _, kind in sorted(target.sources, key=lambda each: each[0].port)))
    return target.port + 9 * kinds.index(kind) - 9 * (len(kinds) - 1) // 2


def _line(source: _Vertex, target: _Vertex, kind: str, middle: str) -> Line:
    arrow = (target.x, _entry(target, kind)) if target.jobs else None
    return Line(kind, f"M{source.x + source.width} {source.port}{middle}H{target.x}", arrow)


def _curves(layer: list[_Vertex]) -> Iterator[Line]:
    right = layer[0].x + _width(layer)
    for source in layer:
        for target, kind in source.targets:
            end, y = target.x - 8, _entry(target, kind)
            bend = (right + end) // 2
            yield _line(source, target, kind, f"H{right}C{bend} {source.port} {bend} {y} {end} {y}")


def _wrapping_lines(
    lanes: list[list[tuple[_Vertex, _Vertex, str]]], left: int, right: int, bottom: int
) -> Iterator[Line]:
    """From the end of a row, back below it, to the start of the next."""
    for number, lane in enumerate(lanes):
        outer = (len(lanes) - 1 - number) * _LANE_GAP
        back = f"H{right + _MARGIN + outer}V{bottom + _MARGIN + 4 + outer}H{left - 16 - number * _LANE_GAP}"
        for source, target, kind in lane:
            yield _line(source, target, kind, f"{back}V{_entry(target, kind)}")


def _boxes(vertex: _Vertex, step_width: int) -> Iterator[tuple[str, Box]]:
    for index, job in enumerate(vertex.jobs):
        row, column = divmod(index, vertex.columns)
        x = vertex.x + vertex.padding + column * (step_width + _STEP_GAP)
        y = vertex.y + vertex.padding + row * (STEP_HEIGHT + _STEP_GAP)
        yield job, Box(x, y, step_width, STEP_HEIGHT)
