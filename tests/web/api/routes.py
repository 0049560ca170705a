"""The API's route table, as the application has it."""

import threading

from fastapi.routing import iter_route_contexts

from jobyard.web.application import create_app

API = "/api/v1"

# Like "GET /api/v1/jobs/{job_id}". The rest are the console's pages, which take a session, not a token.
ROUTES = sorted(
    f"{method} {route.path}"
    for route in iter_route_contexts(create_app(None, threading.Event()).routes)
    if (route.path or "").startswith(("/api/", "/healthz", "/metrics"))
    for method in route.methods
)
