apiVersion: v1
kind: Service
metadata:
  name: sandbox-escape-console
spec:
  selector: {app.kubernetes.io/name: sandbox-escape-console}
  ports:
    - {name: console, port: 8080, targetPort: console}
