# New pods refuse to start until this has run, and the old ones serve meanwhile.
# A job cannot be changed. Before you apply another image or other settings, delete the last one:
#   kubectl -n anabranch delete job migrate --ignore-not-found
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
spec:
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: Never
      containers:
        - name: anabranch
          image: anabranch-slim
          args: [migrate]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
