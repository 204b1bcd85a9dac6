apiVersion: batch/v1
kind: Job
metadata:
  name: kraken-fuzz
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 10
  podFailurePolicy:
    rules:
      # A pod that is evicted or pre-empted is replaced, and the new one gets the corpus from the store.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # A wrong bucket, key or option.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
      # It has run for its time, and has found something.
      - action: FailIndex
        onExitCodes: {operator: In, values: [77]}
  template:
    spec:
      # After SIGTERM a node saves its work, and tries for up to 20 s to send the rest.
      terminationGracePeriodSeconds: 60
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: fuzz
          image: kraken-target
          args: ["fuzz", "out", "-i", "seeds", "-o", "/work/node", "--sync", "$(STORE)", "--time", "$(TIME)"]
          envFrom:
            - configMapRef: {name: kraken}
            - secretRef: {name: kraken-store}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          # The most workers follows from the limit on CPUs. Each may use 2 GiB.
          resources:
            limits: {cpu: 4, memory: 10Gi}
          volumeMounts: [{name: work, mountPath: /work}]
      volumes: [{name: work, emptyDir: {}}]
