# promtool test rules alerts.test.yml
# Two servers give one ledger's numbers, which must not be doubled. "stale" is a failed scrape.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: Failed undos fire until they are settled
    interval: 1m
    external_labels: &runbook {amends_runbook: docs/runbook.md}
    input_series:
      - series: amends_undos{job="amends", instance="a", state="failed"}
        values: 0 0 2 stale 2 0
      - series: amends_undos{job="amends", instance="b", state="failed"}
        values: 0 0 2 stale 2 0
      - series: amends_undos{job="amends", instance="a", state="unknown"}
        values: 7x5
    alert_rule_test:
      - {alertname: AmendsUndoFailed, eval_time: 1m, exp_alerts: []}
      - alertname: AmendsUndoFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: amends, severity: critical}
            exp_annotations:
              summary: "Undos that failed: 2"
              runbook_url: docs/runbook.md#an-undo-failed
      - {alertname: AmendsUndoFailed, eval_time: 5m, exp_alerts: []}

  - name: Unknown undos fire until they are settled
    interval: 1m
    external_labels: *runbook
    input_series:
      - series: amends_undos{job="amends", instance="a", state="unknown"}
        values: 0 0 2 stale 2 0
      - series: amends_undos{job="amends", instance="b", state="unknown"}
        values: 0 0 2 stale 2 0
      - series: amends_undos{job="amends", instance="a", state="failed"}
        values: 7x5
    alert_rule_test:
      - {alertname: AmendsUndoUnknown, eval_time: 1m, exp_alerts: []}
      - alertname: AmendsUndoUnknown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: amends, severity: critical}
            exp_annotations:
              summary: "Undos whose outcome is not known: 2"
              runbook_url: docs/runbook.md#an-undo-is-unknown
      - {alertname: AmendsUndoUnknown, eval_time: 5m, exp_alerts: []}

  - name: A new failure names its tool, and an old one is quiet
    interval: 1m
    external_labels: *runbook
    input_series:
      - series: amends_undo_failures_total{job="amends", instance="a", tool="pay"}
        values: 3x5 4x20
      - series: amends_undo_failures_total{job="amends", instance="b", tool="pay"}
        values: 3x5 4x20
      - series: amends_undo_failures_total{job="amends", instance="a", tool="sms"}
        values: 9x26
    alert_rule_test:
      - {alertname: AmendsCompensatorFailing, eval_time: 5m, exp_alerts: []}
      - alertname: AmendsCompensatorFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: amends, tool: pay, severity: warning}
            exp_annotations:
              summary: "Undos of pay have failed in the last 15 minutes"
              runbook_url: docs/runbook.md#a-compensator-is-failing
      - {alertname: AmendsCompensatorFailing, eval_time: 22m, exp_alerts: []}

  - name: Overdue reviews fire until they are decided
    interval: 1m
    external_labels: *runbook
    input_series:
      - series: amends_reviews_overdue{job="amends", instance="a"}
        values: 0 0 2 stale 2 0
      - series: amends_reviews_overdue{job="amends", instance="b"}
        values: 0 0 2 stale 2 0
    alert_rule_test:
      - {alertname: AmendsReviewOverdue, eval_time: 1m, exp_alerts: []}
      - alertname: AmendsReviewOverdue
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: amends, severity: warning}
            exp_annotations:
              summary: "Review items past their deadline: 2"
              runbook_url: docs/runbook.md#a-review-is-overdue
      - {alertname: AmendsReviewOverdue, eval_time: 5m, exp_alerts: []}

  - name: Paused incidents fire until they are resumed
    interval: 1m
    external_labels: *runbook
    input_series:
      - series: amends_incidents_paused{job="amends", instance="a"}
        values: 0 0 2 stale 2 0
      - series: amends_incidents_paused{job="amends", instance="b"}
        values: 0 0 2 stale 2 0
    alert_rule_test:
      - {alertname: AmendsIncidentPaused, eval_time: 1m, exp_alerts: []}
      - alertname: AmendsIncidentPaused
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: amends, severity: critical}
            exp_annotations:
              summary: "Paused incidents: 2"
              runbook_url: docs/runbook.md#an-incident-is-paused
      - {alertname: AmendsIncidentPaused, eval_time: 5m, exp_alerts: []}

  - name: Irreversible actions fire while their undo waits
    interval: 1m
    external_labels: *runbook
    input_series:
      - series: amends_irreversible_waiting{job="amends", instance="a"}
        values: 0 0 2 stale 2 0
      - series: amends_irreversible_waiting{job="amends", instance="b"}
        values: 0 0 2 stale 2 0
    alert_rule_test:
      - {alertname: AmendsIrreversibleUndoAsked, eval_time: 1m, exp_alerts: []}
      - alertname: AmendsIrreversibleUndoAsked
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: amends, severity: warning}
            exp_annotations:
              summary: "Irreversible actions whose undo waits for a person: 2"
              runbook_url: docs/runbook.md#an-irreversible-action-waits
      - {alertname: AmendsIrreversibleUndoAsked, eval_time: 5m, exp_alerts: []}

  - name: New rejects fire, and old ones are quiet, even on a new server
    interval: 1m
    external_labels: *runbook
    input_series:
      - series: amends_rejects_total{job="amends", instance="a"}
        values: 40x5 41x20
      - series: amends_rejects_total{job="amends", instance="b"}
        values: _ _ _ 40x2 41x20
    alert_rule_test:
      - {alertname: AmendsRejectsRising, eval_time: 5m, exp_alerts: []}
      - alertname: AmendsRejectsRising
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: amends, severity: warning}
            exp_annotations:
              summary: "Events have been rejected in the last 15 minutes"
              runbook_url: docs/runbook.md#rejects-are-rising
      - {alertname: AmendsRejectsRising, eval_time: 22m, exp_alerts: []}

  - name: A role that stays behind fires, and one that catches up is quiet
    interval: 1m
    external_labels: *runbook
    input_series:
      - series: amends_lag_seconds{job="amends", instance="a", role="compensator"}
        values: 0+60x5 0
      - series: amends_lag_seconds{job="amends", instance="b", role="compensator"}
        values: 0+60x5 0
      - series: amends_lag_seconds{job="amends", instance="a", role="projector"}
        values: 0 90 90 0 90 0 0
    alert_rule_test:
      - {alertname: AmendsWorkerStalled, eval_time: 3m, exp_alerts: []}
      - alertname: AmendsWorkerStalled
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: amends, role: compensator, severity: critical}
            exp_annotations:
              summary: "The compensator role is 4m 0s behind"
              runbook_url: docs/runbook.md#a-worker-is-stalled-or-absent
      - {alertname: AmendsWorkerStalled, eval_time: 6m, exp_alerts: []}

  - name: One server of two may be down, and not both, whatever another ledger does
    interval: 1m
    external_labels: *runbook
    input_series:
      - series: up{job="amends", instance="a"}
        values: 1 0x10
      - series: up{job="amends", instance="b"}
        values: 1x4 0x6
      - series: amends_lag_seconds{job="amends", instance="a", role="projector"}
        values: 0 stale
      - series: amends_lag_seconds{job="amends", instance="b", role="projector"}
        values: 0x4 stale
      - series: up{job="amends-eu", instance="a"}
        values: 1x11
      - series: amends_lag_seconds{job="amends-eu", instance="a", role="projector"}
        values: 0x11
    alert_rule_test:
      - {alertname: AmendsMetricsAbsent, eval_time: 6m, exp_alerts: []}
      - alertname: AmendsMetricsAbsent
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: amends, severity: critical}
            exp_annotations:
              summary: "No server of the ledger gives metrics, so no other alert can fire"
              runbook_url: docs/runbook.md#the-metrics-are-absent

  - name: A Prometheus that scrapes no ledger fires
    interval: 1m
    external_labels: *runbook
    input_series:
      - series: up{job="node", instance="a"}
        values: 1x3
    alert_rule_test:
      - alertname: AmendsMetricsAbsent
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No server of the ledger gives metrics, so no other alert can fire"
              runbook_url: docs/runbook.md#the-metrics-are-absent

  - name: A worse version fires until it stops running, and a different one does not
    interval: 1m
    external_labels: *runbook
    input_series:
      - series: amends_version_flagged{job="amends", agent_id="desk", prompt_version="p-412", verdict="worse"}
        values: 1x2 stale
      - series: amends_version_flagged{job="amends", agent_id="desk", prompt_version="p-413", verdict="different"}
        values: 1x10
    alert_rule_test:
      - alertname: AmendsVersionWorse
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: amends, agent_id: desk, prompt_version: p-412, severity: critical}
            exp_annotations:
              summary: "Version p-412 is worse than the one before it"
              runbook_url: docs/runbook.md#a-version-is-worse
      - {alertname: AmendsVersionWorse, eval_time: 9m, exp_alerts: []}
