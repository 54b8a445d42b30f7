"""The page on which an admin lists, creates and revokes tokens."""

from fastapi import Response

from amends.app.admin import tokens
from amends.domain.access.tokens import Right
from amends.server.console.visits import Pages, Visit, navigate

pages = Pages()


@pages.get("/tokens", right=Right.ADMINISTER)
async def list_tokens(visit: Visit) -> Response:
    listed = await visit.call(tokens.list_tokens)
    return visit.page("tokens.html", tokens=listed["tokens"], created=None)


@pages.post("/tokens", right=Right.ADMINISTER)
async def create_token(visit: Visit) -> Response:
    """Answer with the page itself, because a redirect would need the secret stored or in a URL."""
    form = await visit.form()
    tenants = list(filter(None, map(str.strip, form.get("tenants", "").splitlines())))
    listed = await visit.call(tokens.list_tokens)  # First, so that no failure can lose the secret.
    name, role = form.get("name", "").strip(), form.get("role")
    expires = form.get("expires", "").strip() or None
    created = await visit.call(
        tokens.create, name=name, role=role, tenants=tenants, expires=expires
    )
    return visit.page("tokens.html", tokens=[*listed["tokens"], created], created=created)


@pages.post("/tokens/revoke", "name", right=Right.ADMINISTER)
async def revoke_token(visit: Visit) -> Response:
    await visit.call(tokens.revoke, **visit.query)
    return navigate()
