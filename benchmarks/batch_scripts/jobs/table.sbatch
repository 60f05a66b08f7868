#!/bin/bash
#SBATCH --job-name=table
#SBATCH -c 8 --mem=32G --time=12:00:00
python work.py table
