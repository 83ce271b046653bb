"""A request, with the dependencies of its handler."""

from collections.abc import Mapping
from dataclasses import dataclass

from aiohttp import web

from sandbox_escape.console.auth.roles import Permission, Principal
from sandbox_escape.console.rules.editor import Editor
from sandbox_escape.console.services import Services
from sandbox_escape.console.store.store import Store
from sandbox_escape.console.web.auth import Authenticator
from sandbox_escape.console.web.render import Renderer


@dataclass(slots=True)
class RequestContext:
    request: web.Request
    services: Services
    auth: Authenticator
    renderer: Renderer

    @property
    def store(self) -> Store:
        return self.services.store

    @property
    def editor(self) -> Editor:
        return self.services.editor

    @property
    def query(self) -> Mapping[str, str]:
        return self.request.query

    @property
    def principal(self) -> Principal:
        return self.services.principal

    @property
    def path_id(self) -> int:
        """The numeric `id` in the URL path."""
        return int(self.request.match_info["id"])

    def render_page(self, template: str, status: int = 200, **values: object) -> web.Response:
        session, access_scope = self.auth.get_session(self.request), self.principal.get_access_scope(Permission.READ)
        common_values = {
            "csrf": session.csrf_token if session else "",
            "fault": self.store.health.fault,
            "principal": self.principal,
            "access_scope": access_scope,
            "has_groups": bool(access_scope.project_wide_scope.grants),
            "has_provider": self.auth.provider is not None,
        }
        return self.renderer.render_page(template, status, **common_values | values)
