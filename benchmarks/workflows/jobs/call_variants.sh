#!/bin/bash
set -euo pipefail
seqtk trimfq reads/s0_R1.fq >trimmed_R1.fq
seqtk trimfq reads/s0_R2.fq >trimmed_R2.fq
minimap2 -t 1 -ax sr genome.fa trimmed_R1.fq trimmed_R2.fq >aligned.sam 2>align.log
samtools sort -o sorted.bam aligned.sam && samtools index sorted.bam
samtools flagstat sorted.bam >flags.txt
