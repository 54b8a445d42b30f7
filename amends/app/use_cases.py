"""Every use case that a server offers, with its route and the right that it takes."""

from amends.app import (
    asking,
    charting,
    checking,
    drafting,
    freezing,
    incidents,
    judging,
    limiting,
    monitoring,
    proposals,
    reporting,
    reviews,
    showing,
    tokens,
    undoing,
)
from amends.app.calling import UseCase
from amends.ledger.tokens import Right

READ, ACT, ADMINISTER = Right.READ, Right.ACT, Right.ADMINISTER

# An id or a name may hold a slash, so the routes that go on after one come first.
_ALL = (
    UseCase("blast-radius", asking.blast_radius, "GET", "/v1/blast-radius", READ),
    UseCase("activity", charting.activity, "GET", "/v1/activity", READ),
    UseCase("actions", asking.list_actions, "GET", "/v1/actions", READ),
    UseCase("show", showing.show, "GET", "/v1/actions/{action_id}", READ),
    UseCase("lineage", charting.lineage, "GET", "/v1/lineage/{action_id}", READ),
    UseCase("orphans", asking.list_orphans, "GET", "/v1/orphans", READ),
    UseCase("proposals", proposals.list_proposals, "GET", "/v1/proposals", READ),
    UseCase("undo", undoing.undo, "POST", "/v1/undo", ACT),
    UseCase("reviews", reviews.list_reviews, "GET", "/v1/reviews", READ),
    UseCase("queue", reviews.outline, "GET", "/v1/queue", READ),
    UseCase("verdicts", judging.judge, "POST", "/v1/reviews", ACT),
    UseCase("verdict", judging.judge_one, "POST", "/v1/reviews/{action_id}", ACT),
    UseCase("incidents", incidents.list_incidents, "GET", "/v1/incidents", READ),
    UseCase("incident-report", reporting.report, "GET", "/v1/incidents/{name}/report", READ),
    UseCase("incident-pause", incidents.pause, "POST", "/v1/incidents/{name}/pause", ACT),
    UseCase("incident-resume", incidents.resume, "POST", "/v1/incidents/{name}/resume", ACT),
    UseCase("incident-close", incidents.close, "POST", "/v1/incidents/{name}/close", ACT),
    UseCase("incident", incidents.show, "GET", "/v1/incidents/{name}", READ),
    UseCase("freeze", freezing.freeze, "POST", "/v1/freezes", ACT),
    UseCase("freeze-undos", freezing.freeze_undos, "POST", "/v1/freezes/undos", ACT, True),
    UseCase("freezes", freezing.list_freezes, "GET", "/v1/freezes/all", READ),
    UseCase("limits", limiting.list_limits, "GET", "/v1/limits", READ),
    UseCase("limit-set", limiting.set_limit, "POST", "/v1/limits", ACT),
    UseCase("limit-remove", limiting.remove_limit, "DELETE", "/v1/limits/{name}", ACT),
    UseCase("stats", asking.stats, "GET", "/v1/stats", READ),
    UseCase("status", monitoring.status, "GET", "/v1/status", READ),
    UseCase("rejects", asking.list_rejects, "GET", "/v1/rejects", READ, True),
    UseCase("sql", asking.run_sql, "POST", "/v1/sql", READ),
    UseCase("drafts", drafting.draft, "GET", "/v1/catalog/drafts", READ, True),
    UseCase("check", checking.check, "POST", "/v1/catalog/check", ACT, True),
    UseCase("tokens", tokens.list_tokens, "GET", "/v1/tokens", ADMINISTER),
    UseCase("token-create", tokens.create, "POST", "/v1/tokens", ADMINISTER),
    UseCase("token-revoke", tokens.revoke, "DELETE", "/v1/tokens/{name}", ADMINISTER),
)
USE_CASES = {each.run: each for each in _ALL}
