#!/bin/bash
#SBATCH --job-name=tasks
#SBATCH -N 1 -n 2 --mem-per-cpu=16G -t 10:00:00
srun python work.py hold 1200
