# shellcheck shell=bash disable=SC2016
# Two nodes, which share the homes and have a /tmp each.

page install-1
systemctl stop jitcached.socket
ip address add 127.0.0.2/8 dev lo
install -d -o slurm /var/spool/slurm /var/log/slurm
install -d /var/spool/one /var/spool/two
install -d -o munge /run/munge
cat >/etc/slurm/slurm.conf <<'CONF'
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/spool/slurm
SlurmctldPidFile=/var/spool/slurm/pid
SlurmdSpoolDir=/var/spool/%n
SlurmdPidFile=/run/%n.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 Port=6821 CPUs=2
NodeName=two NodeHostname=localhost NodeAddr=127.0.0.2 Port=6822 CPUs=2
PartitionName=all Nodes=ALL Default=YES
CONF
# This release refuses a machine with both versions of control groups, and no task needs one.
echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
systemctl start munge
slurmctld -D >&2 &

# Emptied nodes. The sandbox lies in /tmp too.
start_nodes() {
  for node in one two; do
    systemctl stop "$node" 2>/dev/null || true
    systemd-run --quiet --unit="$node" --property=TemporaryFileSystem=/tmp:mode=1777 \
      --property="BindPaths=$SANDBOX" slurmd -D -N "$node"
  done
  until [ "$(sinfo --noheader --format='%t %D')" = "idle 2" ]; do sleep 0.2; done
}

# The nodes read their configuration a moment after the controller.
wait_for_nodes_with_cache() {
  until [ "$(as alice 'srun --nodes=2 env' | grep -c ^JITCACHE_LIBRARY=)" = "$1" ]; do sleep 0.2; done
}

job='JITCACHE_DIR=/tmp/store sbatch --quiet --wait --nodes=2 --ntasks-per-node=2 --output=$HOME/out \
  /usr/share/jitcache/slurm/job.sh ./app; cat ~/out'
start_nodes
echo "job script, cold: $(counted alice "$job" | sed 's/[12] compiled/at most one compile a node/')"
start_nodes
echo "job script, new nodes: $(counted alice "$job")"

install -d -o bob /scratch/bob
job="export JITCACHE_DIR=/tmp/bob; $(<page/compile-once-for-a-whole-cluster-1.sh)"
echo "the cluster's page, cold: $(counted bob "$job")"
start_nodes
echo "the cluster's page, new nodes: $(counted bob "$job")"

systemctl start jitcached.socket
step='srun --nodes=2 --ntasks=2 ./app'
echo "no prolog: $(counted bob "$step")"
page under-slurm-1
wait_for_nodes_with_cache 2
echo "prolog, cold: $(counted bob "$step")"
echo "prolog, warm: $(counted bob "$step")"
as bob "$(<page/opting-out-1.sh)"
echo "opted out: $(counted bob "$step")"
page the-way-back-1
wait_for_nodes_with_cache 0
echo "prolog removed: $(counted alice "$step")"
