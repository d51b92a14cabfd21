#!/bin/sh
# Stands in for srun, scontrol and scancel in a Slurm script that runs without Slurm.
# The real ones would take SLURM_JOB_ID for one of their own jobs.

case "${0##*/} $1 $2" in
srun*) ;;
"scontrol show hostname"*) echo "${3:-$SLURM_JOB_NODELIST}" | tr , '\n'; exit ;;
*) echo "${0##*/}: this job runs under Shunter, and Slurm does not know it" >&2; exit 1 ;;
esac

# Its variables have a prefix, because one that the job has exported would reach the tasks.
_srun_tasks=${SLURM_NTASKS:-1}
while [ $# -gt 0 ]; do
    case $1 in
    --) shift; break ;;
    -n | --ntasks) _srun_tasks=$2; shift ;;
    -n*) _srun_tasks=${1#-n} ;;
    --ntasks=*) _srun_tasks=${1#*=} ;;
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

export SLURM_NTASKS="$_srun_tasks" SLURM_NPROCS="$_srun_tasks" SLURM_STEP_NUM_TASKS="$_srun_tasks"
export SLURM_STEP_NODELIST="$SLURM_JOB_NODELIST" SLURM_PROCID=0 SLURM_LOCALID=0
[ "$_srun_tasks" -gt 1 ] || exec "$@"

# As srun does, it passes signals on to its tasks, and waits for them to end.
_srun_pids= _srun_task=0 _srun_status=0
for _srun_signal in HUP INT QUIT TERM USR1 USR2 URG ALRM XCPU; do
    trap "_srun_woken=1; kill -s $_srun_signal \$_srun_pids 2>/dev/null" "$_srun_signal"
done
# A shell starts such commands with INT and QUIT ignored, and with no input. The first gets ours.
! env --default-signal=INT true 2>/dev/null || set -- env --default-signal=INT,QUIT "$@"
exec 9<&0
while [ "$_srun_task" -lt "$_srun_tasks" ]; do
    SLURM_PROCID=$_srun_task SLURM_LOCALID=$_srun_task "$@" <&9 9<&- &
    exec 9</dev/null
    _srun_pids="$_srun_pids $!" _srun_task=$((_srun_task + 1))
done
for _srun_pid in $_srun_pids; do
    _srun_woken=1
    while [ "$_srun_woken" ]; do
        _srun_woken=
        wait "$_srun_pid"
        _srun_code=$?
    done
    [ "$_srun_code" -le "$_srun_status" ] || _srun_status=$_srun_code
done
exit "$_srun_status"
