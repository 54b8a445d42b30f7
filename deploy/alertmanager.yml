route:
  receiver: on-call
  group_by: [alertname, job]
  group_wait: 30s
  repeat_interval: 4h

receivers:
  - name: on-call
    # Put your own pager or chat here.
    webhook_configs:
      - url: http://127.0.0.1:5001/alerts
