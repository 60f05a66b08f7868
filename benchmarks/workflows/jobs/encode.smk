TRACKS = glob_wildcards("sounds/{track}.wav").track


rule all:
    input:
        expand("encoded/{track}.mp3", track=TRACKS),


rule encode:
    input:
        "sounds/{track}.wav",
    output:
        "encoded/{track}.mp3",
    shell:
        "ffmpeg -loglevel error -i {input} -compression_level 0 {output}"
