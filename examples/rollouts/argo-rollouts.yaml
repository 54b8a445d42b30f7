# Argo Rollouts 1.8 or later promotes the canary only once amends has seen enough of it.
# docs/guides/versions.md explains the query, and the Secret `amends` with a viewer token.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: amends
spec:
  args:
    - name: new
    - name: old
    - name: token
      valueFrom:
        secretKeyRef: {name: amends, key: token}
  metrics:
    - name: amends
      provider:
        # Not `web`, which up to 1.9.1 passes any answer with status 200 that is not JSON.
        prometheus:
          address: http://amends:8470/v1/rollouts
          headers:
            - {key: Authorization, value: "Bearer {{ args.token }}"}
          query: new={{ args.new }} old={{ args.old }} agent_id=front-desk from=6h
      successCondition: result[0] == 1
      failureCondition: result[0] == -1
      consecutiveSuccessLimit: 1
      # 0 means wait. After four hours of it, the rollout pauses for a person.
      interval: 2m
      count: 120
      inconclusiveLimit: 119
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata:
  name: front-desk
  labels:
    # Change both with each release. The agent reports the first as its `prompt_version`.
    prompt-version: &version p-412
    old-prompt-version: p-411
spec:
  replicas: 10
  selector:
    matchLabels: {app: front-desk}
  template:
    metadata:
      labels: {app: front-desk}
    spec:
      containers:
        - name: agent
          image: example.com/front-desk:p-412
          env:
            - {name: PROMPT_VERSION, value: *version}
  strategy:
    canary:
      steps:
        - setWeight: 20
        - analysis:
            templates:
              - templateName: amends
            args:
              - name: new
                valueFrom:
                  fieldRef: {fieldPath: "metadata.labels['prompt-version']"}
              - name: old
                valueFrom:
                  fieldRef: {fieldPath: "metadata.labels['old-prompt-version']"}
