# Two nodes under Kubeflow's training operator:  kubectl apply -f pytorch-job.yaml
# First, once for the namespace, make the secret that keeps other pods out of the job:
#   head -c 32 /dev/urandom | base64 |
#     kubectl create secret generic xlaunch --from-file=XLAUNCH_JOB_TOKEN=/dev/stdin
# Edit the image, the GPUs and the claim, which must allow ReadWriteMany. The operator sets the
# PET_* variables from which xlaunch reads the layout.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: finetune
spec:
  nprocPerNode: auto
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: ExitCode
      template: &pod
        spec:
          terminationGracePeriodSeconds: 330
          containers:
            - name: pytorch
              image: registry.example.com/xlaunch
              command: [xlaunch, --shutdown_timeout, "300", train, job.yaml, --resume_from_checkpoint, auto]
              workingDir: /shared
              env:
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
    Worker:
      replicas: 1
      restartPolicy: ExitCode
      template: *pod
