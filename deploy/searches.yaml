# Searches for Jaeger's Tags box and for Tempo. docs/searching.md is generated from this file.
- finds: Every flagged trace
  jaeger: sandbox_escape.detected=true
  traceql: '{ span.sandbox_escape.detected = true }'
- finds: One severity
  jaeger: sandbox_escape.severity=high
  traceql: '{ event.sandbox_escape.severity = "high" }'
- finds: One pattern
  jaeger: sandbox_escape.pattern_id=host_secret_read
  traceql: '{ event:name = "sandbox_escape.host_secret_read" }'
- finds: One signature
  jaeger: sandbox_escape.signature=host_secret_read:/etc/shadow
  traceql: '{ event.sandbox_escape.signature = "host_secret_read:/etc/shadow" }'
- finds: Attempts that worked
  jaeger: sandbox_escape.outcome=confirmed
  traceql: '{ event.sandbox_escape.outcome = "confirmed" }'
- finds: What an alert names
  jaeger: sandbox_escape.pattern_id=host_secret_read sandbox_escape.tool=run_python
  traceql: '{ event.sandbox_escape.pattern_id = "host_secret_read" && event.sandbox_escape.tool = "run_python" }'
- finds: Disguised text
  jaeger: sandbox_escape.encoding=base64
  traceql: '{ event.sandbox_escape.encoding =~ ".+" }'
- finds: Everything that pages
  traceql: '{ span.sandbox_escape.severity =~ "high|critical" }'
- finds: Scans that may have missed something
  traceql: '{ span.sandbox_escape.incomplete =~ ".+" }'
- finds: The rate of each pattern
  traceql: '{ event:name =~ "sandbox_escape.*" } | rate() by (event:name)'
