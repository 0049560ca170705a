"""Text with fields such as `{job}`. A field is a plain name: it reaches no attribute and runs nothing."""

import json
import re

from jobyard.model.alert import Alert
from jobyard.model.errors import did_you_mean

_FIELD = re.compile(r"\{\{ ?(\w[^{}\n]{0,100})\}\}|\{ ?(\w[^{}\n]{0,100})\}")
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")  # a job's value may hold these
_NAMES = [name for name in Alert("", "", 0).fields() if name != "jobs"]


def _name(field: re.Match[str]) -> str:
    return (field[1] or field[2]).strip().lower()


def check_template(template: str) -> str:
    for name in map(_name, _FIELD.finditer(template)):
        if name not in _NAMES:
            raise ValueError(
                f'unknown field "{name[:100]}"' + (did_you_mean(name, _NAMES) or f"; use {', '.join(_NAMES)}")
            )
    return template


def render(template: str, alert: Alert) -> str:
    fields = alert.fields()

    def text(field: re.Match[str]) -> str:
        value = fields[_name(field)]
        if value is None:
            return ""
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return _UNSENDABLE.sub("\ufffd", _FIELD.sub(text, template))
