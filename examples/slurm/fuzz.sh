#!/usr/bin/env bash
# TARGET is one target, or the folder of a whole project, such as `out`.
# usage: sbatch fuzz.sh TARGET URL [OPTIONS OF kraken fuzz]
#SBATCH --job-name=kraken-fuzz
#SBATCH --array=0-7
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2500M
#SBATCH --time=8:00:00
#SBATCH --signal=B:TERM@90
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

target=${1:?name the target} url=${2:?name the store}
# A task that is requeued resumes this folder, and sends the store whatever it could not before.
work=${KRAKEN_WORK:-kraken-work}/${SLURM_ARRAY_JOB_ID:?}-${SLURM_ARRAY_TASK_ID:?}
# With exec, Kraken itself gets the SIGTERM that comes before the time limit, a pre-emption or scancel.
exec kraken fuzz "$target" -o "$work" -j "${SLURM_CPUS_PER_TASK:?}" --sync "$url" "${@:3}"
