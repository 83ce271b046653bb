# A stand-in for your agent's Deployment. Yours needs the name label, and to send OTLP to 127.0.0.1.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: demo-agent
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: demo-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: demo-agent}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: sandbox-escape
          args: [demo, "--endpoint=http://127.0.0.1:4317", --every=10m]
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 192Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10002
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
