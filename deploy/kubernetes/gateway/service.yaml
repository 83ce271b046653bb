apiVersion: v1
kind: Service
metadata:
  name: sandbox-escape
spec:
  selector: {app.kubernetes.io/name: sandbox-escape}
  # A run is judged in the light of its earlier calls, so each sender has to stay on one replica.
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP: {timeoutSeconds: 86400}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc, appProtocol: kubernetes.io/h2c}
    - {name: otlp-http, port: 4318, targetPort: otlp-http}
