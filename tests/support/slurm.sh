#!/usr/bin/env bash
# Starts a one-node Slurm with 8 CPUs in DIR, and runs CMD against it: slurm.sh DIR CMD...
# Run it in new network, UTS and PID namespaces: when it ends, so do the daemons.
set -euo pipefail
dir=$1
shift

hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo ignores a host that has 127.0.0.1 alone

mkdir -p "$dir"/{state,spool}
head -c 1024 /dev/urandom >"$dir/key"
chmod 400 "$dir/key"
munged --force --key-file "$dir/key" --socket "$dir/munge" --pid-file "$dir/munged.pid" \
    --log-file "$dir/munged.log" --seed-file "$dir/seed" 2>/dev/null

export SLURM_CONF=$dir/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$dir/munge
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=localhost Default=YES
CONF
slurmctld
slurmd

for _ in $(seq 120); do
    [[ $(sinfo --noheader --format %T) == idle ]] && break
    sleep 0.5
done
"$@"
