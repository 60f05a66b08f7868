#!/bin/bash
#SBATCH --job-name=pool
#SBATCH -c 2 --mem=20G -t 6:00:00
python work.py pool "$SLURM_CPUS_PER_TASK"
