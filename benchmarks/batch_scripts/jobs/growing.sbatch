#!/bin/bash
#SBATCH --job-name=growing
#SBATCH --cpus-per-task=4 --mem=16G --time=1-00:00:00
srun python work.py growing
