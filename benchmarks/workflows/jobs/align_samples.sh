#!/bin/bash
#SBATCH --cpus-per-task=2
set -euo pipefail

align() {
    local sample=$1
    minimap2 -t 2 -ax sr genome.fa "reads/${sample}_R1.fq" "reads/${sample}_R2.fq" 2>/dev/null |
        samtools sort -o "aligned/$sample.bam"
    samtools index "aligned/$sample.bam"
}

mkdir -p aligned
while IFS=, read -r sample group; do
    align "$sample"
    echo "$sample,$group" >>finished.csv
done <samples.csv
wc -l finished.csv
