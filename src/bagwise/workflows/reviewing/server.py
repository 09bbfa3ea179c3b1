"""The review page's addresses. They answer this machine alone, and only with the token."""

import secrets
import socket
from typing import Any

from flask import Blueprint, Flask, Response, redirect, request
from pydantic import ValidationError
from werkzeug.serving import WSGIRequestHandler, make_server

from bagwise.errors import BagwiseError
from bagwise.workflows.reviewing.session import Change, Session

_LOOPBACK = "127.0.0.1"
_LARGEST_REQUEST_BYTES = 1_000_000
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Quiet(WSGIRequestHandler):
    def log(self, *_: Any) -> None:
        """A request's address holds the token and a scan's ID."""


class Server:
    """Listens from the moment that it is made.

    The token is part of every address. A cookie would also go to other programs on this machine.

    Attributes:
        url: The page's address.
        launch_url: Leads to `url` once. Other users can see the command that starts a browser.
    """

    def __init__(self, session: Session, port: int) -> None:
        self._token, self._tickets = secrets.token_urlsafe(24), [secrets.token_urlsafe(24)]
        app = Flask(__name__, static_folder=None)
        app.config["MAX_CONTENT_LENGTH"] = _LARGEST_REQUEST_BYTES
        app.before_request(self._admit)
        app.after_request(_with_headers)
        app.register_error_handler(BagwiseError, lambda error: _text(str(error), 400))
        app.register_error_handler(ValidationError, lambda _: _text("That is no reading.", 400))
        app.register_blueprint(_routes(session), url_prefix=f"/{self._token}")
        try:
            listening = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise BagwiseError(
                f"Cannot listen on port {port}: it is in use or not allowed. Choose another, or "
                "leave out --port."
            ) from error
        with listening:
            port = listening.getsockname()[1]
            self.http = make_server(
                _LOOPBACK, port, app, threaded=True, request_handler=_Quiet, fd=listening.fileno()
            )
        self.url = f"http://{_LOOPBACK}:{port}/{self._token}/"
        self.launch_url = f"http://{_LOOPBACK}:{port}/{self._tickets[0]}"

    def _admit(self) -> Any:
        """A foreign Host is a site that has pointed its name here, and a foreign Origin any other.

        The port is not compared, since an SSH tunnel may change it.
        """
        host = request.headers.get("Host", "")
        if host.partition(":")[0] not in (_LOOPBACK, "localhost"):
            return _text("This page answers only as 127.0.0.1 or localhost.", 403)
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return _text("This page answers no other site.", 403)
        given = request.path.split("/")[1].encode(errors="replace")
        if secrets.compare_digest(given, self._token.encode()):
            return None
        if any(secrets.compare_digest(given, ticket.encode()) for ticket in self._tickets):
            self._tickets = []
            return redirect(f"/{self._token}/")
        return _text("Open the whole address that `bagwise review` printed when it started.", 403)


def _routes(session: Session) -> Blueprint:
    routes = Blueprint("review", __name__)

    @routes.get("/")
    def page() -> str:
        return session.page()

    @routes.get("/worklist")
    def worklist() -> dict[str, Any]:
        return session.worklist(request.args.get("order", ""), request.args.get("known", ""))

    @routes.get("/scan")
    def scan() -> dict[str, Any]:
        return session.scan(request.args["scan"])

    @routes.get("/source")
    def source() -> dict[str, Any]:
        return session.source(request.args["scan"])

    @routes.get("/pixels")
    def pixels() -> Response:
        scan, number = request.args["scan"], request.args.get("slice", -1, type=int)
        content = session.pixels(scan, number, indexed="indexed" in request.args)
        return Response(content, mimetype="application/octet-stream")

    @routes.post("/reading")
    def reading() -> dict[str, Any]:
        return session.record(Change.model_validate(request.get_json()))

    return routes


def _text(message: str, status: int) -> Response:
    return Response(message.encode(errors="replace"), status, mimetype="text/plain")


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response
