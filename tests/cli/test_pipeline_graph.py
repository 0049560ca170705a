import re
from textwrap import dedent

from jobyard.cli.pipeline_graph import as_mermaid, as_tree


def job(name, schedule=None, is_stopped=False, **upstreams):
    return {"job": name, "upstreams": upstreams, "schedule": schedule, "is_stopped": is_stopped}


DIAMOND = [
    job("fetch", "every day"),
    job("left", after=["fetch"]),
    job("right", is_stopped=True, for_each=["fetch"]),
    job("join", after=["left", "right"]),
    job("report", after=["join"]),
    job("page", after_failure=["join"]),
]


def test_what_follows_a_join_is_drawn_once():
    assert as_tree(DIAMOND) == dedent("""\
        fetch (every day)
        ├─ left
        │  └─ join (see below)
        └─ right (for_each; stopped)
           └─ join (joins 2 jobs)
              ├─ report
              └─ page (after_failure)""")


def test_a_lone_job_and_an_upstream_that_is_only_named_are_drawn():
    assert as_tree([job("alone")]) == "alone"
    assert as_tree([job("mine", after_end=["theirs"])]) == "theirs\n└─ mine (after_end)"


def test_a_long_chain_stays_on_the_screen():
    lines = as_tree([job("s0"), *(job(f"s{n}", after=[f"s{n - 1}"]) for n in range(1, 1000))]).splitlines()
    assert re.findall(r"─ s(\d+)", "\n".join(lines)) == [str(n) for n in range(1, 1000)]
    assert max(map(len, lines)) < 80


def test_joins_of_joins_take_one_line_for_each_link():
    jobs = [job("a0"), job("b0")]
    jobs += [job(f"{side}{n}", after=[f"a{n - 1}", f"b{n - 1}"]) for n in range(1, 50) for side in "ab"]
    assert as_tree(jobs).count("─ ") == 49 * 4


def test_mermaid_has_a_node_for_each_job_and_an_arrow_for_each_link():
    head, *lines = map(str.strip, as_mermaid(DIAMOND).splitlines())
    names = dict(re.findall(r'(n\d+)\["(\w+)', "\n".join(lines)))
    assert (head, len(names)) == ("flowchart LR", 6)
    assert [re.sub(r"n\d+", lambda node: names[node[0]], line) for line in lines[6:]] == [
        "fetch --> left",
        'fetch -->|"for_each"| right',
        "left --> join",
        "right --> join",
        "join --> report",
        'join -.->|"after_failure"| page',
    ]


def test_a_name_stays_text():
    jobs = [job("end"), job("_a_b_", '"]\n<b>#`\x1b', after=["end"])]
    assert as_mermaid(jobs).splitlines()[1:] == [
        '    n0["end"]',
        '    n1["#95;a_b#95;<br>#34;#93; #60;b#62;#35;#96;#92;x1b"]',
        "    n0 --> n1",
    ]
    assert as_tree(jobs) == 'end\n└─ _a_b_ ("] <b>#`\\x1b)'
