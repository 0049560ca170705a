import re
from itertools import combinations, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobyard.web.console.graph import short_names
from jobyard.web.console.graph_layout import MAX_WIDTH, Link, lay_out

NAMES = [f"s{number}" for number in range(100)]


def layout_of(jobs, pairs):
    return lay_out(tuple(jobs), tuple(Link(*pair, "after") for pair in pairs), 124)


def overlap(one, other):
    return abs(one.x - other.x) < one.width and abs(one.y - other.y) < one.height


def contains(outer, inner):
    return 0 <= inner.x - outer.x <= outer.width - inner.width and (
        0 <= inner.y - outer.y <= outer.height - inner.height
    )


def ends(line):
    x, y = map(int, re.match(r"M(\d+) (\d+)", line.path).groups())
    end_y, end_x = map(int, re.search(r"(\d+)H(\d+)$", line.path).groups())
    return (x, y), (end_x, end_y)


def drawn_links(layout):
    """The links that someone finds by following the lines."""
    boxes = {
        job: next((frame for frame in layout.frames if contains(frame, box)), box)
        for job, box in layout.steps.items()
    }

    def jobs_at(x, y):
        return [job for job, b in boxes.items() if x in (b.x, b.x + b.width) and b.y <= y <= b.y + b.height]

    def follow(line):
        if line.arrow:
            return jobs_at(*line.arrow)
        return [job for other in layout.lines if ends(other)[0] == ends(line)[1] for job in follow(other)]

    return {
        Link(upstream, job, line.kind)
        for line in layout.lines
        for upstream in jobs_at(*ends(line)[0])
        for job in follow(line)
    }


@st.composite
def graphs(draw):
    jobs = NAMES[: draw(st.integers(2, 24))]
    pairs = draw(st.sets(st.sampled_from(list(combinations(jobs, 2))), max_size=40))
    kinds = st.sampled_from(["after", "after", "after_end"])
    return tuple(jobs), tuple(Link(*pair, draw(kinds)) for pair in sorted(pairs))


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(graphs(), st.sampled_from([124, 260]))
def test_the_lines_show_exactly_the_links_and_no_step_hides_another(graph, step_width):
    layout = lay_out(*graph, step_width)
    assert drawn_links(layout) == set(graph[1])
    assert not any(overlap(*pair) for pair in combinations(layout.steps.values(), 2))
    for box in layout.steps.values():
        assert 0 < box.x < layout.width - box.width and 0 < box.y < layout.height - box.height


def test_a_short_chain_is_one_straight_row():
    first, second, third = layout_of("abc", pairwise("abc")).steps.values()
    assert first.y == second.y == third.y and first.x < second.x < third.x


def test_a_long_chain_wraps_like_text():
    layout = layout_of(NAMES, pairwise(NAMES))
    assert layout.width <= MAX_WIDTH and layout.height < 1500
    assert sorted(NAMES, key=lambda job: (layout.steps[job].y, layout.steps[job].x)) == NAMES


def test_a_wide_fan_out_is_one_frame_with_one_line_in_and_one_out():
    first, *middle, last = NAMES
    pairs = [pair for job in middle for pair in [(first, job), (job, last)]]
    layout = layout_of(NAMES, pairs)
    assert (len(layout.frames), len(layout.lines)) == (1, 2)
    assert layout.width <= MAX_WIDTH and layout.height < 1500
    assert drawn_links(layout) == {Link(*pair, "after") for pair in pairs}


def test_steps_are_ordered_so_that_links_do_not_cross():
    pairs = ["ra", "rb", "rc", "az", "by", "cx", "xp", "zq", "yo"]
    steps = layout_of("rabcxyzopq", pairs).steps
    for (a, b), (c, d) in combinations(pairs, 2):
        if steps[a].x == steps[c].x:
            assert (steps[a].y - steps[c].y) * (steps[b].y - steps[d].y) >= 0


@pytest.mark.parametrize(
    ("jobs", "labels"),
    [
        (["etl.fetch", "etl.load"], ["fetch", "load"]),
        (["etl.fetch", "mail.fetch"], ["etl.fetch", "mail.fetch"]),
        (["p." + "x" * 40 + "_7"], ["x" * 14 + "…" + "x" * 13 + "_7"]),
    ],
)
def test_labels_are_short_and_keep_what_differs(jobs, labels):
    assert list(short_names(jobs).values()) == labels
