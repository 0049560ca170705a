"""How `ctx.state` is stored: as a JSON object, or as `[state, secrets]` if it holds secrets.

`secrets` repeats the pieces of the state that are secret, so that they stay masked after a rotation.
"""

import json
from typing import Any


def pack_state(state: dict[str, Any], secrets: set[str]) -> str:
    return json.dumps([state, sorted(secrets)] if secrets else state, allow_nan=False)


def unpack_state(stored: str) -> tuple[str, list[str]]:
    """Returns the state as JSON, and the secrets in it."""
    if not stored.startswith("["):
        return stored, []
    state, secrets = json.loads(stored)
    return json.dumps(state), secrets
