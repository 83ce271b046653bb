# The Collector forwarding only: its default queue, no batching of what is already batched, no compression.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:BENCH_GRPC}"}
      http: {endpoint: "${env:BENCH_HTTP}"}
exporters:
  otlp_grpc:
    endpoint: ${env:BENCH_BACKEND}
    compression: none
    tls: {insecure: true}
service:
  telemetry:
    logs: {level: error}
    metrics: {level: none}
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_grpc]}
