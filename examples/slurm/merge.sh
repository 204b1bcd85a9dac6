#!/usr/bin/env bash
# Compacts the store, and comes back for as long as the array JOB is in the queue, and once more.
# usage: sbatch merge.sh JOB TARGET URL [OPTIONS OF kraken merge]
#SBATCH --job-name=kraken-merge
#SBATCH --cpus-per-task=2
#SBATCH --mem-per-cpu=2500M
#SBATCH --time=1:00:00
set -euo pipefail

job=${1:?name the array job} target=${2:?name the target} url=${3:?name the store}
queued=$(squeue --me --noheader --format=%F)
if grep -qxF -- "$job" <<< "$queued"; then
  sbatch --begin="now+${KRAKEN_MERGE_EVERY:-30minutes}" --partition="${SLURM_JOB_PARTITION:?}" "$0" "$@"
fi
exec kraken merge "$target" -j "${SLURM_CPUS_PER_TASK:?}" --sync "$url" "${@:4}"
