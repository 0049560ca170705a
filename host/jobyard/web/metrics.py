"""`/metrics`, for Prometheus."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from jobyard.operations.reports.metrics import collect
from jobyard.web.request_context import RequestDep

router = APIRouter(tags=["cluster"])

_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@router.get("/metrics", response_class=PlainTextResponse)
def scrape(ctx: RequestDep) -> Response:
    """Prometheus's text format, for the groups that the token may see."""
    from jobyard.web.metrics_text import render  # only a host that is scraped needs prometheus_client

    return Response(render(ctx.call(collect)), media_type=_MEDIA_TYPE)
