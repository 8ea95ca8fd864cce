apiVersion: apps/v1
kind: Deployment
metadata:
  name: indexer
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: indexer}
  template:
    metadata:
      labels: {app.kubernetes.io/component: indexer}
    spec:
      containers:
        - name: anabranch
          image: anabranch
          args: [indexer, --host, 0.0.0.0, --port, "8000"]
          resources:
            requests: {cpu: "500m", memory: 1280Mi}
            limits: {memory: 3Gi}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: indexer}
---
apiVersion: v1
kind: Service
metadata:
  name: indexer
spec:
  selector: {app.kubernetes.io/component: indexer}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# More than one indexer needs ANABRANCH_QDRANT_URL.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: indexer
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: indexer}
  minReplicas: 1
  maxReplicas: 3
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 1500m}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: indexer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: indexer}
