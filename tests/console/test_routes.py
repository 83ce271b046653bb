"""Every served route declares a permission, which is enforced."""

from contextlib import closing
from unittest.mock import Mock

from sandbox_escape.console.app import Console
from sandbox_escape.console.auth.roles import Permission
from sandbox_escape.console.store.store import Store
from sandbox_escape.console.web.routes import ROUTES
from sandbox_escape.console_options import ConsoleOptions
from tests.support.console import get_route_status

PUBLIC_ROUTES = {("GET", "/static/{name}"), ("GET", "/login"), ("POST", "/login"), ("POST", "/logout")}
PUBLIC_ROUTES |= {("GET", "/login/sso"), ("GET", "/login/callback")}


def test_no_route_is_served_without_a_permission():
    with closing(Store(None)) as store:
        app = Console(store, (), Mock(), Mock(), ConsoleOptions(), fleet_token="f").create_app("t")
    assert {id(app_route.handler.args[0]) for app_route in app.router.routes()} == set(map(id, ROUTES))
    assert all(isinstance(route.permission, Permission) for route in ROUTES)
    assert {(route.method, route.path) for route in ROUTES if route.permission is Permission.NONE} == PUBLIC_ROUTES
    reads_by_post = [route.path for route in ROUTES if route.method != "GET" and route.permission is Permission.READ]
    assert sorted(reads_by_post) == ["/api/v1/inventory/search", "/api/v1/test", "/inventory"]


def test_an_anonymous_caller_is_rejected_by_every_other_route(fleet):
    console = fleet.start_console()
    assert {
        get_route_status(console, route) for route in ROUTES if (route.method, route.path) not in PUBLIC_ROUTES
    } == {303, 401}
