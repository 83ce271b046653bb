apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandbox-escape
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sandbox-escape}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandbox-escape}
      annotations: # Remove these if Prometheus also finds the port by its name, or it scrapes twice.
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would define SANDBOX_ESCAPE_* variables.
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sandbox-escape}
      containers:
        - name: sandbox-escape
          image: sandbox-escape
          args:
            - serve
            - --export=http://jaeger-collector.observability:4317
            - --grpc-listen=0.0.0.0:4317
            - --http-listen=0.0.0.0:4318
            - --metrics-listen=0.0.0.0:9464
            # Remove this if agents hold the token and send here directly, or they could forge findings.
            - --trust-upstream
            - --rules=/etc/sandbox-escape
            - --data-dir=/data
            - --queue-size=1GiB # Change it together with sizeLimit.
            - --drain-timeout=45s
            - --log-format=json
          env:
            - name: SANDBOX_ESCAPE_RECEIVER_TOKEN
              valueFrom:
                secretKeyRef: {name: sandbox-escape-gateway, key: token}
          envFrom: # With this Secret it reports to a fleet console: see docs/deployment.md.
            - secretRef: {name: sandbox-escape-fleet, optional: true}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: escape-metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: escape-metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: escape-metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 5} # Until the Service has stopped sending here.
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: rules, mountPath: /etc/sandbox-escape, readOnly: true}
      volumes:
        - name: data
          emptyDir: {sizeLimit: 2Gi} # At least 1.5 times --queue-size and 160Mi more, or a full queue evicts the pod.
        - name: rules
          configMap: {name: sandbox-escape-gateway-rules}
