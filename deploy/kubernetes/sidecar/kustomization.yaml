apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [agent.yaml]
patches:
  - path: sidecar.yaml
    target: {kind: Deployment}
configMapGenerator:
  - name: sandbox-escape-rules
    files: [rules/rules.yaml]
    # A fixed name, so that an edit reloads the rules and does not restart the agents.
    options: {disableNameSuffixHash: true}
images:
  - {name: sandbox-escape, newTag: 0.2.0} # Add newName for your registry.
