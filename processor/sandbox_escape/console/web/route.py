"""A row of the route table."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field

from sandbox_escape.console.auth.roles import Permission
from sandbox_escape.console.web.request_context import RequestContext

API_PREFIX = "/api/v1"


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    permission: Permission
    handler: Callable[[RequestContext], Awaitable[object]]  # Returns a response, or a struct to send as JSON.
    summary: str = ""  # For the OpenAPI document and the form recovery page.
    _: KW_ONLY
    # For the OpenAPI document. The response type defaults to the handler's return type.
    query: Mapping[str, object] = field(default_factory=dict)
    required_query: tuple[str, ...] = ()
    body: object = None
    response_type: object = None
    status: int = 200

    @property
    def is_user_route(self) -> bool:
        return self.permission not in (Permission.NONE, Permission.REPORT)
