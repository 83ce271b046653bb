# A Collector that takes the records of `serve --findings-export` to a SIEM, over OTLP/HTTP and as a file of JSON lines.
# Keep the exporter that your SIEM reads, or put its own in their place.
# Let only sandbox-escape reach these ports: whoever can, can forge a finding.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-localhost:4317}
      http:
        endpoint: ${env:COLLECTOR_HTTP:-localhost:4318}

processors:
  memory_limiter: {check_interval: 1s, limit_mib: 400}
  transform:
    # For SIEMs that drop a record's event name.
    log_statements:
      - set(log.attributes["event.name"], log.event_name)

exporters:
  otlp_http:
    endpoint: ${env:SIEM_ENDPOINT:-https://siem.example.com}
    headers:
      Authorization: ${env:SIEM_AUTHORIZATION}
    # With no queue here, a record stays in sandbox-escape's until the SIEM has it, so a Collector's restart loses none.
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}
  file:
    # Each retry during the SIEM's outage writes its records again. They keep their sandbox_escape.finding_id.
    path: ${env:FINDINGS_FILE:-/var/log/sandbox-escape/findings.jsonl}
    rotation: {max_megabytes: 100, max_backups: 10}

service:
  pipelines:
    logs: {receivers: [otlp], processors: [memory_limiter, transform], exporters: [otlp_http, file]}
