# Two nodes on plain Kubernetes (1.28 or later):  kubectl apply -f indexed-job.yaml
# First, once for the namespace, make the secret that keeps other pods out of the job:
#   head -c 32 /dev/urandom | base64 |
#     kubectl create secret generic xlaunch --from-file=XLAUNCH_JOB_TOKEN=/dev/stdin
# Edit the image, the GPUs and the claim, which must allow ReadWriteMany. The number of nodes stands
# in three places: completions, parallelism and PET_NNODES.
apiVersion: v1
kind: Service
metadata:
  name: finetune
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: finetune
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      # A refused setting or input would be refused again.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    spec:
      subdomain: finetune
      restartPolicy: Never
      terminationGracePeriodSeconds: 330
      containers:
        - name: node
          image: registry.example.com/xlaunch
          command: [xlaunch, --shutdown_timeout, "300", train, job.yaml, --resume_from_checkpoint, auto]
          workingDir: /shared
          env:
            - {name: PET_NNODES, value: "2"}
            - {name: HF_HOME, value: /shared/huggingface}
          # The pods share no home folder, so their job token comes from here.
          envFrom: [{secretRef: {name: xlaunch}}]
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: shared, mountPath: /shared}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shared, persistentVolumeClaim: {claimName: shared}}
        - {name: shm, emptyDir: {medium: Memory}}
