apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml, network-policy.yaml]
configMapGenerator:
  - name: sandbox-escape-gateway-rules
    files: [rules.yaml]
    options: {disableNameSuffixHash: true}
images:
  - {name: sandbox-escape, newTag: 0.2.0} # Add newName for your registry.
