"""A real OIDC provider on loopback, and a client that keeps cookies as a browser does."""

import json
import re
import threading
from urllib.parse import urlencode, urlsplit

import flask
import jinja2
import oidc_provider_mock
import urllib3
import werkzeug.serving

GROUPS = {
    "admins": {"role": "admin"},
    "staff": {"role": "viewer"},
    "acme-desk": {"role": "operator", "tenants": ["acme"]},
}


class OidcProvider:
    """`token_requests` has each form that was posted for a token. `edits` change a path's JSON."""

    def __init__(self):
        app = oidc_provider_mock.app(require_client_registration=True, require_nonce=True)
        # Its own frame loads a stylesheet from another host.
        frame = "<!doctype html>{% block content %}{% endblock %}"
        app.jinja_loader = jinja2.ChoiceLoader(
            [jinja2.DictLoader({"_base.html": frame}), app.jinja_loader]
        )
        self.token_requests, self.edits = [], {}

        @app.after_request
        def watch(response):
            if flask.request.path == "/oauth2/token":
                self.token_requests.append(flask.request.form.to_dict())
            if edit := self.edits.get(flask.request.path):
                response.data = json.dumps(edit(response.json))
            return response

        self._server = werkzeug.serving.make_server("127.0.0.1", 0, app, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def register(self, console_url):
        """Register a client, and return the settings for its server."""
        wanted = {"redirect_uris": [f"{console_url}/sign-in/oidc/callback"]}
        client = urllib3.request("POST", f"{self.url}/oauth2/clients", json=wanted).json()
        return {
            "AMENDS_OIDC_ISSUER": self.url,
            "AMENDS_OIDC_CLIENT_ID": client["client_id"],
            "AMENDS_OIDC_CLIENT_SECRET": client["client_secret"],
            "AMENDS_OIDC_GROUPS": json.dumps(GROUPS),
            "AMENDS_CONSOLE_URL": console_url,
        }

    def add(self, sub, **claims):
        assert urllib3.request("PUT", f"{self.url}/users/{sub}", json=claims).status == 204
        return sub

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Visitor:
    """Sends the console's requests to `server` whatever their host, as a proxy would."""

    def __init__(self, server):
        self.server, self.cookies = server, {}

    def ask(self, path, body=None, **headers):
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        answer = self.server.ask(path, body, None, Cookie=cookie, **headers)
        for given in answer.headers.getlist("Set-Cookie"):
            self.cookies.update([given.partition(";")[0].split("=", 1)])
        return answer

    def post(self, path, body):
        csrf = re.search(r'name="csrf" content="([\w-]+)"', self.ask("/sql").data.decode())[1]
        return self.ask(path, body, X_CSRF_Token=csrf)

    def begin(self, then="/"):
        """Return the provider's URL to which the server sends the visitor."""
        return self.ask(f"/sign-in/oidc?{urlencode({'then': then})}").headers["Location"]

    def authorise(self, url, **form):
        """Fill in the provider's form, and return the path and query that it leads back to."""
        answer = urllib3.request("POST", url, fields=form, redirect=False)
        back = urlsplit(answer.headers["Location"])
        return f"{back.path}?{back.query}"

    def sign_in(self, sub, then="/"):
        return self.ask(self.authorise(self.begin(then), sub=sub))

    @property
    def is_signed_in(self):
        return self.ask("/v1/gate").status == 200
