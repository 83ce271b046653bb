# Adds sandbox-escape to a Deployment as a native sidecar (Kubernetes 1.29 and later):
# it is ready before the agent starts, and stops after the agent has flushed its spans.
# The pod's annotations and grace period stay the agent's. Prometheus finds the sidecar by its port's name.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: sandbox-escape
          image: sandbox-escape
          restartPolicy: Always
          args:
            - serve
            - --export=http://jaeger-collector.observability:4317
            - --project=$(PROJECT)
            - --rules=/etc/sandbox-escape
            - --data-dir=/data
            - --queue-size=512MiB # Change it together with sizeLimit.
            # Out of the pod's grace period, 30 s by default, once the agent has stopped.
            - --drain-timeout=10s
            # Keep these two: the image's default is every interface, where other pods could send.
            - --grpc-listen=127.0.0.1:4317
            - --http-listen=127.0.0.1:4318
            # Probes and scrapes dial the pod's address.
            - --metrics-listen=0.0.0.0:9464
            - --log-format=json
          env:
            - name: PROJECT
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/name']"}
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # Findings then name this pod, whatever the agent claims.
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: "k8s.pod.name=$(POD),k8s.namespace.name=$(NAMESPACE)"}
          envFrom: # With this Secret it reports to a fleet console: see docs/deployment.md.
            - secretRef: {name: sandbox-escape-fleet, optional: true}
          ports:
            - {name: escape-metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /readyz, port: escape-metrics}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: escape-metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: escape-metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          # Mount neither of these in the agent's container.
          volumeMounts:
            - {name: sandbox-escape-data, mountPath: /data}
            - {name: sandbox-escape-rules, mountPath: /etc/sandbox-escape, readOnly: true}
      volumes:
        - name: sandbox-escape-data
          # At least 1.5 times --queue-size and 160Mi more, or a full queue evicts the agent's pod.
          emptyDir: {sizeLimit: 1Gi} # Outlives the container, not the pod.
        - name: sandbox-escape-rules
          configMap: {name: sandbox-escape-rules}
