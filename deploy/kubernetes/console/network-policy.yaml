apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandbox-escape-console
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sandbox-escape-console}
  policyTypes: [Ingress]
  ingress:
    # Add your ingress controller here, unless people use kubectl port-forward.
    - from:
        - namespaceSelector:
            matchLabels: {sandbox-escape/sender: "true"}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: sandbox-escape}
      ports: [{port: console}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: console-metrics}]
