# Postgres, Redis and Qdrant are yours to bring. The secret `anabranch` names them: see docs/how-to/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: anabranch

images:
  # Where you pushed the targets `slim` and `full` of deploy/Dockerfile.
  - name: anabranch-slim
    newName: registry.example.com/anabranch-slim
    newTag: 0.2.0
  - name: anabranch
    newName: registry.example.com/anabranch
    newTag: 0.2.0

resources: [migrate.yaml, gateway.yaml, worker.yaml, indexer.yaml]

# Its name holds a hash of the file, so a change restarts the pods.
configMapGenerator:
  - name: settings
    files: [anabranch.toml]

labels:
  - pairs:
      app.kubernetes.io/name: anabranch
    includeSelectors: true

patches:
  - path: every-pod.yaml
    target:
      kind: Deployment|Job
  - path: every-service.yaml
    target:
      kind: Deployment
