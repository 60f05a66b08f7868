#!/bin/bash
#SBATCH --job-name=stages
#SBATCH -c 16 --mem=64G -t 2-0
python work.py hold 700
python work.py hold 2600
python work.py hold 300
