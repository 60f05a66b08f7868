#!/bin/sh
# Stands in for a scheduler's commands during a probe, which must not reach the real cluster.
read -r nodes tasks job_id <<END
$BATCH_PROBE_SHAPE
END

case ${0##*/} in
srun) ;;
sbatch)
    case " $* " in *" --parsable "*) echo "$job_id" ;; *) echo "Submitted batch job $job_id" ;; esac
    exit 0 ;;
qsub) echo "$job_id.probe"; exit 0 ;;
bsub) echo "Job <$job_id> is submitted."; exit 0 ;;
scontrol)
    case "$1 $2" in "show hostname"*) yes "$SLURMD_NODENAME" | head -n "$nodes" ;; esac
    exit 0 ;;
*) exit 0 ;;
esac

# One task of a step. MPI's launcher has given it a rank, or else srun below has.
if [ "$1" = --probe-task ]; then
    shift
    rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${PMIX_RANK:-$SLURM_PROCID}}}
    each=$(((SLURM_NTASKS + SLURM_NNODES - 1) / SLURM_NNODES))
    export SLURM_PROCID="$rank" SLURM_LOCALID=$((rank % each)) SLURM_NODEID=$((rank / each))
    exec "$@"
fi

step_tasks='' step_nodes='' per_node=''
while [ $# -gt 0 ]; do
    case $1 in
    --) shift; break ;;
    --multi-prog | --container* | --het-group*)
        echo "A probe can't stand in for srun $1." >&2
        exit 2 ;;
    --*=*) option=${1%%=*} value=${1#*=} ;;
    # Those that take no value, or take one only when it is attached.
    --bcast | --compress | --contiguous | --disable-status | --exact | --exclusive | --hold | \
        --immediate | --kill-on-bad-exit | --label | --nice | --no-* | --overcommit | --overlap | \
        --oversubscribe | --preserve-env | --propagate | --pty | --qui* | --resv-ports | \
        --send-libs | --spread-job | --unbuffered | --use-min-nodes | --verbose | --whole | --x11 | \
        -[EHIkKlOQsuvXZ]*) option='' ;;
    --* | -?) option=$1 value=$2; shift ;;
    -*) value=${1#-?} option=${1%"$value"} ;;
    *) break ;;
    esac
    case $option in
    -n | --ntasks) step_tasks=$value ;;
    -N | --nodes) step_nodes=${value%-*} ;;
    --ntasks-per-node | --tasks-per-node) per_node=$value ;;
    -c | --cpus-per-task) export SLURM_CPUS_PER_TASK="$value" ;;
    -D | --chdir) cd "$value" || exit ;;
    -i | --input) case $value in all | none) ;; *) exec <"$value" ;; esac ;;
    --export)
        old_ifs=$IFS IFS=,
        for item in $value; do case $item in ?*=*) export "${item?}" ;; esac; done
        IFS=$old_ifs ;;
    esac
    shift
done
nodes=${step_nodes:-$nodes}
[ -z "$per_node" ] || tasks=$((nodes * per_node))
tasks=${step_tasks:-$tasks}
export SLURM_STEP_ID=0 SLURM_STEPID=0 SLURM_STEP_NODELIST="$SLURMD_NODENAME" SLURM_NNODES="$nodes"
export SLURM_NTASKS="$tasks" SLURM_NPROCS="$tasks" SLURM_STEP_NUM_TASKS="$tasks"
[ "$tasks" -gt 1 ] || exec "$@"

# The ranks of an MPI program find each other only through a launcher.
if command -v mpiexec >/dev/null; then
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export OMPI_MCA_hwloc_base_binding_policy=none  # It would give each task one core.
    exec mpiexec -n "$tasks" "$0" --probe-task "$@"
fi
rank=0 pids='' status=0
while [ "$rank" -lt "$tasks" ]; do
    SLURM_PROCID=$rank "$0" --probe-task "$@" &
    pids="$pids $!" rank=$((rank + 1))
done
for pid in $pids; do wait "$pid" || status=$?; done
exit "$status"
