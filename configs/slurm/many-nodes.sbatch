#!/bin/bash
# Several whole nodes, with a launcher on each. The output folder must be one that they share.
#   xlaunch fetch job.yaml    # here, if the nodes are offline
#   sbatch many-nodes.sbatch runs/chat job.yaml
#SBATCH --job-name=xlaunch
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

output=${1:?name the output folder}
shift

# A token for this job alone, so that the nodes need not share a home folder.
XLAUNCH_JOB_TOKEN=$(head -c 32 /dev/urandom | base64)
export XLAUNCH_JOB_TOKEN

exec xlaunch requeue "$output" -- \
  srun --kill-on-bad-exit=1 \
  xlaunch --shutdown_timeout 300 train "$@" --output_dir "$output"
