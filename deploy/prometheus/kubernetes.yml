# Add this job to a Prometheus in the cluster. It finds sidecars and gateways by their port's name, and needs
# to list and watch pods. With the Prometheus Operator, use ../kubernetes/pod-monitor.yaml instead.
scrape_configs:
  - job_name: sandbox-escape
    kubernetes_sd_configs:
      - role: pod # It includes the ports of init containers, which a native sidecar is.
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: escape-metrics, action: keep}
      # Pending stays: that is the phase of a pod whose sidecar cannot start.
      - {source_labels: [__meta_kubernetes_pod_phase], regex: Succeeded|Failed, action: drop}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}

  - job_name: sandbox-escape-console
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: console-metrics, action: keep}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
    metric_relabel_configs:
      - {source_labels: [__name__], regex: sandbox_escape_start_time_seconds, action: drop} # It marks a detector.
