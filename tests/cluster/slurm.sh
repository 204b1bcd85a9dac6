# shellcheck shell=bash
# Runs examples/slurm on a Slurm of one node: an array is pre-empted, requeued and cancelled, with merges between.
examples=${checkout:?}/examples/slurm url=file://$PWD/store

chmod 755 .
mkdir -m 755 munge state spool
mungekey --create --keyfile munge/key
munged --foreground --force --key-file munge/key --socket "$PWD/munge/socket" --pid-file munge/pid \
  --seed-file munge/seed 2> munge/log &
export SLURM_CONF=$PWD/slurm.conf KRAKEN_MERGE_EVERY=5
cat > "$SLURM_CONF" << END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge/socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2
END
await test -S munge/socket
slurmctld -D 2> slurmctld.log &
slurmd -D 2> slurmd.log &
is_idle() { [[ $(sinfo --noheader --format=%t) == idle ]]; }
await is_idle

kraken-cc -g -O1 -fsanitize=fuzzer -DGIFTS "$checkout/tests/programs/tickets.c" -o target
fleet() { kraken status "$url" --json | jq --exit-status "$1"; }
has_nodes() { fleet "[.nodes[] | select(.state == \"$1\" and .status.max_workers == 3)] | length == $2"; }
is_queue_empty() { [[ -z $(squeue --noheader) ]]; }

echo "an array of two tasks takes its three workers each from the allocation"
job=$(sbatch --parsable --array=0-1 --cpus-per-task=3 "$examples/fuzz.sh" ./target "$url")
await has_nodes running 2

echo "a job in a higher partition pre-empts both, and they save what they have just found"
printf '\x3f\x74\xdf\x7d\x2c\x6d\xa6\xda' > gift
has_found() { grep -rlF --file gift "kraken-work/$job-0/corpus"; }
LC_ALL=C await has_found
sbatch --quiet --partition=high --cpus-per-task=8 --wrap 'sleep 2'
await has_nodes ended 2
rm gift
grep -q PREEMPTION "slurm-${job}_0.out"
for task in 0 1; do kraken status "kraken-work/$job-$task" --json; done | jq --slurp 'map(.executions) | add' > executions
fleet ".executions == $(< executions) and .findings == 0 and .corpus == 2" > /dev/null

echo "they are requeued, and resume their folders"
await is_idle
# Slurm would hold them back for two minutes.
scontrol update JobId="$job" StartTime=now
await has_nodes running 2
[[ $(grep -c 'syncing with' "kraken-work/$job-0/log") == 2 ]]

echo "merges recur while the array runs, and stop after it"
sbatch --quiet "$examples/merge.sh" "$job" ./target "$url"
have_merged() { (($(cat slurm-*.out | grep -c '^kept [12] of 2') >= 2)); }
await have_merged
scancel "$job"
await is_queue_empty
has_nodes ended 4 > /dev/null
kraken status "$url"
