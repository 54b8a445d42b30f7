# Flagger 1.30 or later promotes the canary only once amends has seen enough of it.
# docs/guides/versions.md explains the query, and the Secret `amends` with a viewer token.
apiVersion: flagger.app/v1beta1
kind: MetricTemplate
metadata:
  name: amends
spec:
  provider:
    # Not a webhook, which can send no token, and passes any answer with status 200.
    type: prometheus
    address: http://amends:8470/v1/rollouts
    secretRef: {name: amends}
  query: new={{ variables.new }} old={{ variables.old }} agent_id=front-desk from=6h
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: front-desk
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: front-desk}
  service: {port: 8080}
  analysis:
    stepWeights: [20, 50]
    # Each 0 (wait) or -1 (abort) is a failed check, and the weight stays as it is. After two
    # hours of them, Flagger rolls back.
    interval: 5m
    threshold: 24
    metrics:
      - name: amends
        templateRef: {name: amends}
        templateVariables: {new: p-412, old: p-411}  # Change both with each release.
        thresholdRange: {min: 1}
