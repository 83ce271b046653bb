# Scrapes sidecars, gateways and consoles. It needs the Prometheus Operator's CRD, so no kustomization has it.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sandbox-escape # Add the labels that your Prometheus's podMonitorSelector asks for.
spec:
  namespaceSelector: {any: true}
  selector: {} # Any pod, since the patch adds no label. The port's name selects.
  podMetricsEndpoints:
    - port: escape-metrics
      relabelings:
        - {targetLabel: job, replacement: sandbox-escape}
    - port: console-metrics
      relabelings:
        - {targetLabel: job, replacement: sandbox-escape-console}
      metricRelabelings:
        - {sourceLabels: [__name__], regex: sandbox_escape_start_time_seconds, action: drop} # It marks a detector.
