"""Every use case that a server offers, with its route and the right that its token needs."""

from amends.app.admin import checkpoints, tokens
from amends.app.catalog import catalog_check, catalog_init
from amends.app.gate import freezes, limits, proposals
from amends.app.incidents import customers, incident_report, lifecycle
from amends.app.queries import charts, health, many_actions, one_action, search
from amends.app.review import failures, review_queue, verdicts
from amends.app.undo import bulk_undo
from amends.app.use_case_calls import UseCase
from amends.app.versions import comparison, watch
from amends.domain.access.tokens import Right

READ, ACT, ADMINISTER = Right.READ, Right.ACT, Right.ADMINISTER

# Ids and names may contain slashes, so `{name}/pause` must be matched before a bare `{name}`.
_ALL = (
    UseCase("versions", watch.list_versions, "GET", "/v1/versions", READ),
    UseCase("compare", comparison.compare, "GET", "/v1/compare", READ),
    UseCase("blast-radius", many_actions.blast_radius, "GET", "/v1/blast-radius", READ),
    UseCase("activity", charts.activity, "GET", "/v1/activity", READ),
    UseCase("actions", many_actions.list_actions, "GET", "/v1/actions", READ),
    UseCase("find", search.find, "GET", "/v1/find", READ),
    UseCase("show", one_action.show, "GET", "/v1/actions/{action_id}", READ),
    UseCase("lineage", charts.lineage, "GET", "/v1/lineage/{action_id}", READ),
    UseCase("orphans", many_actions.list_orphans, "GET", "/v1/orphans", READ),
    UseCase("proposals", proposals.list_proposals, "GET", "/v1/proposals", READ),
    UseCase("undo", bulk_undo.undo, "POST", "/v1/undo", ACT),
    UseCase("reviews", review_queue.list_reviews, "GET", "/v1/reviews", READ),
    UseCase("queue", review_queue.summarise_queue, "GET", "/v1/queue", READ),
    UseCase("failures", failures.list_failures, "GET", "/v1/failures", READ),
    UseCase("verdicts", verdicts.give_verdict, "POST", "/v1/reviews", ACT),
    UseCase("verdict", verdicts.give_verdict_on_action, "POST", "/v1/reviews/{action_id}", ACT),
    UseCase("incidents", lifecycle.list_incidents, "GET", "/v1/incidents", READ),
    UseCase(
        "incident-report", incident_report.build_report, "GET", "/v1/incidents/{name}/report", READ
    ),
    UseCase(
        "incident-customers",
        customers.list_customers,
        "GET",
        "/v1/incidents/{name}/customers",
        READ,
        as_csv=customers.as_csv,
    ),
    UseCase("incident-pause", lifecycle.pause, "POST", "/v1/incidents/{name}/pause", ACT),
    UseCase("incident-resume", lifecycle.resume, "POST", "/v1/incidents/{name}/resume", ACT),
    UseCase("incident-close", lifecycle.close, "POST", "/v1/incidents/{name}/close", ACT),
    UseCase("incident", lifecycle.show, "GET", "/v1/incidents/{name}", READ),
    UseCase("freeze", freezes.freeze, "POST", "/v1/freezes", ACT),
    UseCase("freeze-undos", freezes.freeze_undos, "POST", "/v1/freezes/undos", ACT, True),
    UseCase("freezes", freezes.list_freezes, "GET", "/v1/freezes/all", READ),
    UseCase("limits", limits.list_limits, "GET", "/v1/limits", READ),
    UseCase("limit-set", limits.set_limit, "POST", "/v1/limits", ACT),
    UseCase("limit-remove", limits.remove_limit, "DELETE", "/v1/limits/{name}", ACT),
    UseCase("stats", many_actions.stats, "GET", "/v1/stats", READ),
    UseCase("status", health.status, "GET", "/v1/status", READ),
    UseCase("rejects", many_actions.list_rejects, "GET", "/v1/rejects", READ, True),
    UseCase("sql", many_actions.run_sql, "POST", "/v1/sql", READ),
    UseCase("drafts", catalog_init.draft, "GET", "/v1/catalog/drafts", READ, True),
    UseCase("check", catalog_check.check, "POST", "/v1/catalog/check", ACT, True),
    UseCase("checkpoint", checkpoints.checkpoint, "GET", "/v1/checkpoint", READ, True),
    UseCase("tokens", tokens.list_tokens, "GET", "/v1/tokens", ADMINISTER),
    UseCase("token-create", tokens.create, "POST", "/v1/tokens", ADMINISTER),
    UseCase("token-revoke", tokens.revoke, "DELETE", "/v1/tokens/{name}", ADMINISTER),
)
USE_CASES = {use_case.run: use_case for use_case in _ALL}
