apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandbox-escape-console
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: sandbox-escape-console}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandbox-escape-console}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would define SANDBOX_ESCAPE_* variables.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sandbox-escape-console}
      containers:
        - name: sandbox-escape
          image: sandbox-escape
          args:
            - console
            - --listen=0.0.0.0:8080
            - --metrics-listen=0.0.0.0:9464
            - --log-format=json
          env:
            - name: SANDBOX_ESCAPE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: sandbox-escape-console, key: admin-token}
            - name: SANDBOX_ESCAPE_FLEET_TOKEN
              valueFrom:
                secretKeyRef: {name: sandbox-escape-console, key: fleet-token}
            - name: SANDBOX_ESCAPE_DATABASE
              valueFrom:
                secretKeyRef: {name: sandbox-escape-console, key: database}
          ports:
            - {name: console, containerPort: 8080}
            # Not escape-metrics: the alerts would take a console for a sidecar that gets no spans.
            - {name: console-metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: console-metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: console-metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 5} # Until the Service has stopped sending here.
          resources:
            requests: {cpu: 200m, memory: 192Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sandbox-escape-console
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sandbox-escape-console}
