#!/bin/bash
# Runs its arguments beside a one-node Slurm that keeps accounts in MariaDB. Start it in new
# network and PID namespaces, in $HOME.
set -eu
ip link set lo up
ip addr add 127.0.0.2/8 dev lo  # Without a second address, names don't resolve to IPv4.
mkdir -p state spool database
common="SlurmUser=root
AuthInfo=socket=$HOME/munge.socket"
cat >slurm.conf <<END
$common
ClusterName=hill
SlurmctldHost=$(hostname -s)(127.0.0.1)
StateSaveLocation=$HOME/state
SlurmdSpoolDir=$HOME/spool
SlurmctldPidFile=$HOME/slurmctld.pid
SlurmdPidFile=$HOME/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$HOME/munge.socket
AccountingStorageTRES=gres/gpu
GresTypes=gpu
NodeName=node NodeAddr=127.0.0.1 CPUs=4 RealMemory=4000 Gres=gpu:2
PartitionName=all Nodes=node Default=YES State=UP
END
printf 'Name=gpu File=/dev/%s\n' null zero >gres.conf  # Slurm only needs two device files.
(umask 077 && head -c 128 /dev/urandom >munge.key && cat >slurmdbd.conf) <<END
$common
DbdHost=localhost
DbdAddr=127.0.0.1
PidFile=$HOME/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
END
export SLURM_CONF=$HOME/slurm.conf
munged -Ff --key-file=munge.key --socket="$HOME/munge.socket" --pid-file=munge.pid \
    --seed-file=munge.seed >munge.log 2>&1 &
mariadbd --no-defaults --user=root --datadir="$HOME/database" --socket="$HOME/sql.socket" \
    --bind-address=127.0.0.1 --skip-grant-tables --debug-no-sync >mariadb.log 2>&1 &
until [[ -S munge.socket ]] && grep -q "ready for connections" mariadb.log; do sleep 0.1; done
slurmdbd -D >slurmdbd.log 2>&1 &
until sacctmgr -i add cluster hill >/dev/null 2>&1; do sleep 0.2; done
slurmctld -D >slurmctld.log 2>&1 &
until [[ -f state/clustername ]]; do sleep 0.1; done
sleep 0.5
slurmd -D -N node >slurmd.log 2>&1 &
until [[ $(sinfo -ho %t 2>/dev/null) == idle ]]; do sleep 0.2; done
"$@"
