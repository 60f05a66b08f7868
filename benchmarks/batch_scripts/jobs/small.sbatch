#!/bin/bash
#SBATCH --job-name=small
#SBATCH -c 4 --mem=8G -t 4:00:00
python work.py hold 150
