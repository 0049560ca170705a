"""A value or a state comes back as the job gave it, from either database."""

import json

from tests.support.hosts import plugin_zip
from tests.support.receivers import Webhook

VALUE = {
    "a\0b": "a\0b",
    "caf\udce9": {"\ud800": ["\udc80"]},
    "n": [2**64 + 1, -(10**400), 0.1 + 0.2, -0.0, 1.0],
}


def test_a_value_and_a_state_are_kept_exactly(either_host):
    host, text = either_host, json.dumps(VALUE)
    body = f"ctx.state.update(ctx.state or {VALUE!a})\nreturn Result.warning(value=ctx.state)"
    host.upload(plugin_zip("exact", body))
    with Webhook() as hook:
        host.put("/groups/default/notifiers/hook", {"kind": "webhook", "url": hook.url, "on": ["warning"]})
        first, second = host.run("exact.job"), host.run("exact.job")
        [alert] = hook.wait()
    carriers = [first, second, alert, host.get(f"/runs/{first['id']}"), *host.runs("exact.job")]
    assert {json.dumps(each["value"]) for each in carriers} == {text}
    assert json.dumps(host.items("/jobs/exact.job/state")[0]["state"]) == text
    host.cli("job", "state", "exact.job")
