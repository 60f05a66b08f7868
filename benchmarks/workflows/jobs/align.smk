SAMPLES = glob_wildcards("reads/{sample}_R1.fq").sample


rule all:
    input:
        "mapped.txt",


rule align:
    input:
        "genome.fa",
        "reads/{sample}_R1.fq",
        "reads/{sample}_R2.fq",
    output:
        "aligned/{sample}.bam",
    threads: 2
    shell:
        "minimap2 -t {threads} -ax sr {input} 2>/dev/null | samtools sort -o {output}"


rule count:
    input:
        "aligned/{sample}.bam",
    output:
        "counts/{sample}.txt",
    shell:
        "samtools flagstat {input} >{output}"


rule gather:
    input:
        expand("counts/{sample}.txt", sample=SAMPLES),
    output:
        "mapped.txt",
    shell:
        "grep -h 'mapped (' {input} >{output}"
