# shellcheck shell=bash
# A site's scheduler and containers.

debian_packages slurmctld slurmd slurm-client munge iproute2 || left_out "the test under Slurm is left out"
conda_env apptainer apptainer=1.4.5 ||
  left_out "no micromamba, mamba or conda: the test in Apptainer is left out"
python_env kubernetes kubernetes-validate==1.37.0 ||
  left_out "no Python with venv: the check of the Kubernetes files is left out"
