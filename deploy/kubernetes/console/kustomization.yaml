apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, network-policy.yaml]
images:
  - {name: sandbox-escape, newTag: 0.2.0} # Add newName for your registry.
