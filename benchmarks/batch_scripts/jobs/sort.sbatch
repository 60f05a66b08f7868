#!/bin/bash
#SBATCH --job-name=sort
#SBATCH -c 2 --mem=16G -t 5:00:00
seq 12000000 | LC_ALL=C sort -r -S 2G --parallel="$SLURM_CPUS_PER_TASK" | tail -n 1
