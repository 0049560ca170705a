import json

import pytest

from jobyard.model.errors import Refused
from jobyard.schedules import parse_timetable
from tests.schedules.helpers import instant
from tests.support.waiting import extra_data


def vectors(name):
    lines = (extra_data("cron") / f"{name}.jsonl").read_text().splitlines()
    assert lines
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize("name", ["unix", "quartz", "dst"])
def test_fire_times_match_the_vectors(name):
    for vector in vectors(name):
        times = parse_timetable(vector["cron"], vector["timezone"]).upcoming(instant(vector["after"]), 5)
        assert times == [instant(time) for time in vector["next"]], vector


def test_invalid_vectors_are_refused_with_the_field_or_the_cause():
    causes = {
        "unknown name": "unknown",
        "zero step": "step 0",
        "negative value": "minute",
        "weekday name in the month field": "unknown month",
        "incomplete range or step": "range or a step",
        "wrong field count": "field",
    }
    for vector in vectors("invalid"):
        cause = causes.get(vector["why"], vector["why"].removesuffix(" out of range"))
        with pytest.raises(Refused, match=cause):
            parse_timetable(vector["cron"], "UTC")
