# A Collector in front of sandbox-escape. It must not sample, truncate or redact: what it removes is never scanned.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-localhost:4317}
        max_recv_msg_size_mib: 64 # What sandbox-escape takes. The default is 4.
      http:
        endpoint: ${env:COLLECTOR_HTTP:-localhost:4318}
        max_request_body_size: 67108864 # The default is 20 MiB.

processors:
  memory_limiter: {check_interval: 1s, limit_mib: 1000}

exporters:
  otlp_grpc:
    endpoint: ${env:NEXT_HOP:-sandbox-escape:4317}
    tls: {insecure: true}
    compression: none # The default is gzip, which costs more than the scan.
    timeout: 30s
    retry_on_failure: {initial_interval: 1s, max_interval: 5s, max_elapsed_time: 0s}
    sending_queue:
      sizer: bytes
      queue_size: 268435456
      # sandbox-escape spends far less on one request of 256 spans than on 256 requests. The batch processor
      # counts only spans, so it could build a request over 64 MiB, which is refused for good.
      # A span over max_size is dropped, so do not lower it.
      batch: {sizer: bytes, min_size: 262144, max_size: 67108864, flush_timeout: 200ms}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
    # Codex and other coding agents record their tool calls in logs.
    logs: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
