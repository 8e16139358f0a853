#!/bin/bash
# Several nodes, each running xlaunch in an Apptainer image made from configs/Containerfile.
#   sbatch container.sbatch xlaunch.sif runs/chat job.yaml
# Apptainer passes on Slurm's variables, and the image needs none of Slurm's programs.
#SBATCH --job-name=xlaunch
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append

image=${1:?name the image}
output=${2:?name the output folder}
shift 2

# A token for this job alone, so that the nodes need not share a home folder.
XLAUNCH_JOB_TOKEN=$(head -c 32 /dev/urandom | base64)
export XLAUNCH_JOB_TOKEN

# The job saves before its time limit, and goes on when it is submitted or requeued again. With an
# xlaunch outside the image too, it can requeue itself as many-nodes.sbatch does.
# With Pyxis, drop the apptainer line and give srun --container-image and --container-mounts.
exec srun --kill-on-bad-exit=1 \
  apptainer exec --nv "$image" \
  xlaunch --shutdown_timeout 300 train "$@" --output_dir "$output" --resume_from_checkpoint auto
