# A job is one ledger. Its servers all give the same numbers, so rules take the max and never a sum.
# last_over_time keeps a server's restart from resolving an alert and firing it again.
groups:
  - name: amends
    rules:
      - alert: AmendsVersionWorse
        expr: >-
          max by (job, agent_id, prompt_version)
          (last_over_time(amends_version_flagged{verdict="worse"}[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "Version {{ $labels.prompt_version }} is worse than the one before it"
          runbook_url: "{{ $externalLabels.amends_runbook }}#a-version-is-worse"

      - alert: AmendsUndoFailed
        expr: max by (job) (last_over_time(amends_undos{state="failed"}[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "Undos that failed: {{ $value }}"
          runbook_url: "{{ $externalLabels.amends_runbook }}#an-undo-failed"

      - alert: AmendsUndoUnknown
        expr: max by (job) (last_over_time(amends_undos{state="unknown"}[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "Undos whose outcome is not known: {{ $value }}"
          runbook_url: "{{ $externalLabels.amends_runbook }}#an-undo-is-unknown"

      # While an old failure keeps the two above firing, only this tells of a new one.
      - alert: AmendsCompensatorFailing
        expr: max by (job, tool) (increase(amends_undo_failures_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Undos of {{ $labels.tool }} have failed in the last 15 minutes"
          runbook_url: "{{ $externalLabels.amends_runbook }}#a-compensator-is-failing"

      - alert: AmendsReviewOverdue
        expr: max by (job) (last_over_time(amends_reviews_overdue[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Review items past their deadline: {{ $value }}"
          runbook_url: "{{ $externalLabels.amends_runbook }}#a-review-is-overdue"

      - alert: AmendsIncidentPaused
        expr: max by (job) (last_over_time(amends_incidents_paused[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "Paused incidents: {{ $value }}"
          runbook_url: "{{ $externalLabels.amends_runbook }}#an-incident-is-paused"

      - alert: AmendsIrreversibleUndoAsked
        expr: max by (job) (last_over_time(amends_irreversible_waiting[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Irreversible actions whose undo waits for a person: {{ $value }}"
          runbook_url: "{{ $externalLabels.amends_runbook }}#an-irreversible-action-waits"

      - alert: AmendsRejectsRising
        expr: max by (job) (increase(amends_rejects_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Events have been rejected in the last 15 minutes"
          runbook_url: "{{ $externalLabels.amends_runbook }}#rejects-are-rising"

      # An absent worker shows here too, as soon as there is work for it.
      - alert: AmendsWorkerStalled
        expr: max by (job, role) (amends_lag_seconds) > 60
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The {{ $labels.role }} role is {{ $value | humanizeDuration }} behind"
          runbook_url: "{{ $externalLabels.amends_runbook }}#a-worker-is-stalled-or-absent"

      - alert: AmendsMetricsAbsent
        expr: >-
          (count by (job) (up{job=~"amends.*"}) unless count by (job) (amends_lag_seconds))
          or absent(up{job=~"amends.*"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No server of the ledger gives metrics, so no other alert can fire"
          runbook_url: "{{ $externalLabels.amends_runbook }}#the-metrics-are-absent"
