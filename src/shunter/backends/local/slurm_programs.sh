#!/bin/sh
# Stands in for srun, scontrol and scancel in a Slurm script that runs without Slurm.
# The real ones would take SLURM_JOB_ID for one of their own jobs.

case "${0##*/} $1 $2" in
srun*) ;;
"scontrol show hostname"*) echo "${3:-$SLURM_JOB_NODELIST}" | tr , '\n'; exit ;;
*) echo "${0##*/}: this job runs under Shunter, and Slurm does not know it" >&2; exit 1 ;;
esac

tasks=${SLURM_NTASKS:-1}
while [ $# -gt 0 ]; do
    case $1 in
    --) shift; break ;;
    -n | --ntasks) tasks=$2; shift ;;
    -n*) tasks=${1#-n} ;;
    --ntasks=*) tasks=${1#*=} ;;
    -u | --unbuffered) ;;
    -[EHIKOQXZklsv] | -[!-]?* | --*=* | --exact | --exclusive | --kill-on-bad-exit | --label | \
        --no-kill | --overcommit | --overlap | --oversubscribe | --preserve-env | --pty | \
        --quiet | --verbose | --whole)
        echo "srun: ignored $1" >&2 ;;
    -*) echo "srun: ignored $1 $2" >&2; shift ;;
    *) break ;;
    esac
    shift
done

export SLURM_NTASKS="$tasks" SLURM_NPROCS="$tasks" SLURM_STEP_NUM_TASKS="$tasks"
export SLURM_STEP_NODELIST="$SLURM_JOB_NODELIST" SLURM_PROCID=0 SLURM_LOCALID=0
[ "$tasks" -gt 1 ] || exec "$@"

task=0 pids= status=0
while [ "$task" -lt "$tasks" ]; do
    SLURM_PROCID=$task SLURM_LOCALID=$task "$@" &
    pids="$pids $!" task=$((task + 1))
done
for pid in $pids; do
    wait "$pid"
    code=$?
    [ "$code" -le "$status" ] || status=$code
done
exit "$status"
