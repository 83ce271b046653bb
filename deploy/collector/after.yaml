# A Collector behind sandbox-escape that samples traces and keeps the flagged ones.
# All spans of a trace must reach the same instance.
# It takes 3 MiB and sends 4 MiB, the next hop's limit; the gap is for spans that grow when they are encoded again.
# Raise these only together with that limit. sandbox-escape shortens a span that is refused here and keeps its
# findings, but one that is accepted here and too large to send on is lost.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-localhost:4317}
        max_recv_msg_size_mib: 3
      http:
        endpoint: ${env:COLLECTOR_HTTP:-localhost:4318}
        max_request_body_size: 3145728

processors:
  memory_limiter: {check_interval: 1s, limit_mib: 1500}
  tail_sampling:
    # Make this longer than an agent's run. A span that comes later follows the decision already made.
    decision_wait: ${env:DECISION_WAIT:-10m}
    num_traces: 100000
    policies:
      - name: flagged
        type: boolean_attribute
        boolean_attribute: {key: sandbox_escape.detected, value: true}
      - name: not-fully-scanned
        type: string_attribute
        string_attribute: {key: sandbox_escape.incomplete, values: [".+"], enabled_regex_matching: true}
      - name: a-share-of-the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:SAMPLING_PERCENTAGE:-10}

exporters:
  otlp_grpc:
    endpoint: ${env:NEXT_HOP:-jaeger:4317}
    tls: {insecure: true}
    sending_queue:
      # Tail sampling releases a whole trace as one request, however large.
      batch: {sizer: bytes, min_size: 262144, max_size: 4194304, flush_timeout: 200ms}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter, tail_sampling], exporters: [otlp_grpc]}
    # Logs are not sampled. Jaeger and Tempo take none: give them an exporter of their own, or remove this line.
    logs: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
