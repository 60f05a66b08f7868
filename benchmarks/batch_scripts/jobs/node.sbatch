#!/bin/bash
#SBATCH --job-name=node
#SBATCH -c 4 --mem=16G -t 3:00:00
node -e 'const held = []; for (let i = 0; i < 900; i++) held.push(new Array(1e5).fill(i + 0.5))'
