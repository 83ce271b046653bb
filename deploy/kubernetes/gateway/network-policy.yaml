apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandbox-escape
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sandbox-escape}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {sandbox-escape/sender: "true"}
      ports: [{port: otlp-grpc}, {port: otlp-http}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: escape-metrics}]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: sandbox-escape-console}
      ports: [{port: 8080}]
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: observability}
      ports: [{port: 4317}, {port: 4318}] # The backend, and the Collector for --findings-export.
    # HTTPS, for --notify and a hosted SIEM. Narrow it to their addresses if you know them.
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
        - ipBlock: {cidr: "2000::/3"}
      ports: [{port: 443}]
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
