"""From templates to answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import urlencode

import jinja2
from fastapi import Depends, Request
from starlette.responses import HTMLResponse, Response

from jobyard.access.caller import Caller
from jobyard.model.accounts import Role
from jobyard.model.errors import KeyPath
from jobyard.model.job_spec import JOB_KEYS
from jobyard.model.timestamps import wall_clock
from jobyard.operations.reports.overview import current_pause
from jobyard.operations.services import Services
from jobyard.operations.views import HostOutcome
from jobyard.web.console.template_filters import FILTERS
from jobyard.web.request_context import RequestContext, Visitor

P = ParamSpec("P")
T = TypeVar("T")

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("jobyard.web.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= FILTERS
_templates.globals |= {"Role": Role, "job_keys": JOB_KEYS}


def render(template: str, status: int = 200, /, **context: Any) -> Response:
    text = _templates.get_template(template).render(context)
    return HTMLResponse(text.encode(errors="replace"), status)  # a job's text may hold half a surrogate pair


def problem_page(request: Request, status: int, message: str, path: KeyPath = ()) -> Response:
    """The script that sends forms takes the message and the field at fault from this page."""
    visit: RequestContext | None = getattr(request.state, "visit", None)
    return render(
        "problem.html",
        status,
        title=HTTPStatus(status).phrase,
        message=message,
        field=".".join(map(str, path)),
        **_frame(request, visit.caller if visit else None, wall_clock(), pause=None),
    )


def _frame(request: Request, caller: Caller | None, now: int, pause: object) -> dict[str, Any]:
    path = request.scope["path"]

    def link(**changes: object) -> str:
        """This page, with other parameters."""
        query = {name: value for name, value in (dict(request.query_params) | changes).items() if value}
        return f"{path}?{urlencode(query)}".rstrip("?")

    return {"me": caller, "now": now, "pause": pause, "link": link, "here": path}


@dataclass
class PageContext:
    """What a page works with. Routes are plain functions, so that they run, and render, off the event loop."""

    request: Request
    visit: RequestContext

    @property
    def caller(self) -> Caller:
        return self.visit.caller

    def do(
        self, operation: Callable[Concatenate[Services, Caller, P], T], *args: P.args, **kw: P.kwargs
    ) -> T:
        return operation(self.visit.services, self.caller, *args, **kw)

    def page(self, template: str, /, **context: Any) -> Response:
        frame = _frame(self.request, self.caller, self.visit.services.store.now(), self.do(current_pause))
        return render(template, **frame, **context)

    def done(
        self, message: str, then: str = "", *, hosts: Sequence[HostOutcome] = (), token: str = ""
    ) -> Response:
        """The answer to a form. Its script shows the notice, on the page `then` if there is one."""
        return self.page("done.html", message=message, then=then, hosts=hosts, token=token)


async def _desk(request: Request, visit: Visitor) -> PageContext:
    return PageContext(request, visit)


AtDesk = Annotated[PageContext, Depends(_desk)]
