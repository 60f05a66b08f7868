#!/bin/bash
# Runs its arguments beside a one-node Slurm. Start it in new network and PID namespaces, in $HOME.
# The lines of more.conf there, if any, are added to its configuration.
set -eu
ip link set lo up
ip addr add 127.0.0.2/8 dev lo  # Without a second address, names don't resolve to IPv4.
mkdir -p state spool
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$HOME/munge.socket
StateSaveLocation=$HOME/state
SlurmdSpoolDir=$HOME/spool
SlurmctldPidFile=$HOME/slurmctld.pid
SlurmdPidFile=$HOME/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=node Default=YES State=UP
END
[[ ! -f more.conf ]] || cat more.conf >>slurm.conf
export SLURM_CONF=$HOME/slurm.conf
(umask 077 && head -c 128 /dev/urandom >munge.key)
munged -Ff --key-file=munge.key --socket="$HOME/munge.socket" --pid-file=munge.pid \
    --seed-file=munge.seed >munge.log 2>&1 &
until [[ -S munge.socket ]]; do sleep 0.1; done
slurmctld -D >slurmctld.log 2>&1 &
until [[ -f state/clustername ]]; do sleep 0.1; done
sleep 0.5
slurmd -D -N node >slurmd.log 2>&1 &
until [[ $(sinfo -ho %t 2>/dev/null) == idle ]]; do sleep 0.2; done
"$@"
