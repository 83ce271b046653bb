apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: sandbox-escape
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: sandbox-escape}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # A replica can use one core, whatever its node has.
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 500m}
  behavior:
    # During a backend's outage CPU falls, and a replica that is removed takes its queue with it.
    scaleDown: {stabilizationWindowSeconds: 1800}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sandbox-escape
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sandbox-escape}
