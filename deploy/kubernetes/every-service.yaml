# How a gateway, a worker or an indexer starts and stops.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    spec:
      # The pause below, ANABRANCH_DRAIN_SECONDS, and ten more to hand over what is left.
      terminationGracePeriodSeconds: 35
      containers:
        - name: anabranch
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          # It asks nothing of the stores, so their outage restarts no pod.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            # A check gives up after 2 s.
            timeoutSeconds: 4
          lifecycle:
            # Proxies go on sending requests for a moment after a pod is told to stop.
            preStop:
              exec: {command: [sleep, "5"]}
