# kubectl apply -k docker/kubernetes, after the steps in docs/deployment.md
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - certificates.yaml
  - sidecar.yaml
configMapGenerator:
  - name: rowgate
    files: [rowgate.toml, policy.toml]
    options:
      # With a steady name, an edit reloads in place and restarts no pod.
      disableNameSuffixHash: true
images:
  - name: rowgate
    newName: registry.example/rowgate
  - name: agent
    newName: registry.example/support-bot
