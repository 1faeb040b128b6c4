#!/bin/bash
# Run a command on the cores of one node, which opens no port. A requeued or resubmitted job resumes.
#
#     sbatch --cpus-per-task=16 deploy/slurm.sh quantify region_0 --codebook codebook.csv -o result
#
# To spread over many nodes, add `--cluster slurm --workers N`: see docs/clusters.md.
#SBATCH --job-name=cellpost
#SBATCH --ntasks=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

command=$1
shift
exec cellpost "$command" --workers "${SLURM_CPUS_PER_TASK:-1}" "$@"
