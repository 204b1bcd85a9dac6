apiVersion: batch/v1
kind: CronJob
metadata:
  name: kraken-merge
spec:
  schedule: "*/30 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: merge
              image: kraken-target
              # If other images use the same store, leave out the last option, and have a CronJob for each.
              args: ["merge", "out", "--sync", "$(STORE)", "--only-this-build"]
              envFrom:
                - configMapRef: {name: kraken}
                - secretRef: {name: kraken-store}
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              resources:
                limits: {cpu: 2, memory: 6Gi}
