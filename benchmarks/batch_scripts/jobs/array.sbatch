#!/bin/bash
#SBATCH --job-name=array
#SBATCH --array=1-3 -c 4 --mem=24G -t 8:00:00
python work.py hold $((1900 + 100 * SLURM_ARRAY_TASK_ID))
