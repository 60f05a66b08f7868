#!/bin/bash
#SBATCH --job-name=late_peak
#SBATCH -c 4 --mem-per-cpu=8G -t 240
python work.py late_peak | tee "log-$SLURM_JOB_ID"
