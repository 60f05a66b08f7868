import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import forerun
from forerun.domain.units import GIB, MIB

HEADER = "task_id\thash\tname\tstatus\texit\trealtime\t%cpu\tpeak_rss\tmemory\tcpus\n"
PIPELINE = """\
process ALIGN {
    input:
    tuple val(meta), path(reads, stageAs: 'in/*')
    path index // path commented

    script:
    "align $reads"
}
process NAMELESS {
    input:
    path 'fixed.txt'
    script:
    "true"
}
include { ALIGN as AGAIN } from './main.nf'
"""
# Stands in for Nextflow: its units, and a task's context.
GROOVY = """
Integer.metaClass.getMB = { -> delegate * 1048576L }
Integer.metaClass.getMin = { -> delegate * 60L }
def text = new File(args[0]).text.replaceAll(/withName: '(.*)' \\{/, '"$1" {')
def process = new ConfigSlurper().parse(text).process
def results = [1, 2].collect { attempt ->
    def context = [task: [attempt: attempt, exitStatus: attempt == 1 ? 137 : 1],
                   reads: [new Expando(size: { 10L << 30 })], index: []]
    [process['RNA:ALIGN'].memory, process.errorStrategy].collect {
        it.rehydrate(context, context, context).call()
    }
}
println groovy.json.JsonOutput.toJson(results)
"""
SNAKEFILE = """\
rule all:
    input: expand("out/{n}.txt", n=config["sizes"])

rule hold:
    input: "in/{n}.txt"
    output: "out/{n}.txt"
    benchmark:
        "benchmarks/{n}.hold.tsv"
    threads: 2
    resources: mem_mb=64000
    shell: "test -e tried-{wildcards.n} && echo {threads} {resources.mem_mb} {resources.runtime}"
           " >{output} || {{ echo {resources.mem_mb} >tried-{wildcards.n}; false; }}"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text="", size=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    if size:
        with open(path, "r+b") as file:
            file.truncate(size)


def nextflow_run():
    """Each task holds 1 GiB and twice its input."""
    rows = []
    for n in range(1, 9):
        write(f"inputs/{n}", size=n * GIB // 2)
        write(f"work/ab/00000{n}ffff/in/.keep")
        Path(f"work/ab/00000{n}ffff/in/reads").symlink_to(Path(f"inputs/{n}").resolve())
        for name in ("RNA:ALIGN", "AGAIN", "NAMELESS"):
            figures = f"1h\t290%\t{1 + n} GB\t64 GB\t16"
            rows.append(f"{n}\tab/00000{n}\t{name} ({n})\tCOMPLETED\t0\t{figures}\n")
    write("main.nf", PIPELINE)
    write("trace.txt", HEADER + "".join(rows))


def benchmarks(extended=True):
    """Each job holds 1,000 MiB and 10 times its input."""
    write("Snakefile", SNAKEFILE)
    for n in (10, 20, 40, 80, 160):
        cells = {"s": 3600, "max_rss": 1000 + 10 * n, "cpu_time": 3500}
        cells |= {"rule_name": "hold", "input_size_mb": {"in": n}} if extended else {}
        rows = (cells, map(str, cells.values()))
        write(f"benchmarks/{n}.hold.tsv", "".join("\t".join(row) + "\n" for row in rows))
    write("benchmarks/notes.txt", "not a benchmark")


def memory_mb(profile, size_mb, attempt=1):
    expression = yaml.safe_load(profile.text)["set-resources"]["hold"]["mem_mb"]
    return eval(expression, {"input": SimpleNamespace(size_mb=size_mb), "attempt": attempt})


def test_a_config_scales_with_the_inputs_that_have_a_variable():
    nextflow_run()
    blocks = forerun.History.workflow("trace.txt").text.split("\n\n")[1:]

    assert ["[reads, index].flatten()" in block for block in blocks] == [True, False, True]
    assert all("cpus = 4" in block for block in blocks)


@pytest.mark.system
def test_groovy_evaluates_the_config():
    if not shutil.which("groovy"):
        pytest.skip("Groovy is not installed.")
    nextflow_run()
    write("sized.config", forerun.History.workflow("trace.txt").text)
    write("check.groovy", GROOVY)

    env = os.environ | {"JAVA_HOME": str(Path(shutil.which("java")).resolve().parents[1])}
    said = subprocess.check_output(["groovy", "check.groovy", "sized.config"], env=env)
    (first, on_kill), (second, on_error) = json.loads(said)
    assert 21 * GIB < first < 26 * GIB and second == 2 * first
    assert (on_kill, on_error) == ("retry", "terminate")


def test_a_process_that_died_at_its_request_gets_more():
    rows = [f"{n}\ta/{n}\tA ({n})\tCOMPLETED\t0\t1h\t100%\t1 GB\t8 GB\t1\n" for n in range(50)]
    write("trace.txt", HEADER + "".join(rows) + "99\ta/x\tA (x)\tFAILED\t137\t1m\t-\t-\t8 GB\t1\n")

    assert "memory = { 16384.MB" in forerun.History.workflow("trace.txt").text


def test_a_process_name_stays_text():
    write("trace.txt", 'name,realtime,peak_rss\n"a\' + b\\\\u000a",1h,1 GB\n')

    assert "withName: 'a....b..u000a' {" in forerun.History.workflow("trace.txt").text


def test_a_profile_scales_with_input_and_doubles_on_retry():
    benchmarks()
    profile = forerun.History.workflow("benchmarks")

    assert 11000 * MIB < memory_mb(profile, 1000) * 10**6 < 15000 * MIB
    assert memory_mb(profile, 10) < 2000 < memory_mb(profile, 10, 2) == 2 * memory_mb(profile, 10)


def test_plain_benchmarks_get_their_rule_from_the_snakefile():
    benchmarks(extended=False)
    profile = forerun.History.workflow("benchmarks")

    assert memory_mb(profile, 1) == memory_mb(profile, 1000) > 2600
    assert "--benchmark-extended" in profile.notes[0]
    Path("Snakefile").unlink()
    with pytest.raises(forerun.ForerunError, match="names no rule"):
        forerun.History.workflow("benchmarks")


def test_a_launchers_memory_is_not_the_rules():
    write("a.jsonl", '{"s": 5400, "max_rss": 30, "cpu_time": 0.01, "rule_name": "hold"}')

    resources = yaml.safe_load(forerun.History.workflow("a.jsonl").text)["set-resources"]
    assert list(resources["hold"]) == ["runtime"]


@pytest.mark.system
def test_a_real_snakemake_runs_with_the_profile_and_its_benchmarks_are_read():
    program = shutil.which("snakemake", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if not program or int(subprocess.check_output([program, "--version"]).split(b".")[0]) < 8:
        pytest.skip("Snakemake 8 or later is not installed.")
    benchmarks()
    profile = forerun.History.workflow("benchmarks")
    write("profiles/default/config.yaml", profile.text)
    write("in/300.txt", size=300 * MIB)

    command = [program, "--cores", "2", "--benchmark-extended", "--config", "sizes=[300]"]
    subprocess.run(command, check=True, capture_output=True)

    threads, second_mb, minutes = map(int, Path("out/300.txt").read_text().split())
    assert int(Path("tried-300").read_text()) == memory_mb(profile, 300) == second_mb / 2
    assert threads == 1 and minutes > 120
    forerun.History().import_files("benchmarks/300.hold.tsv")
    assert forerun.History().list(name="hold")[0].input_bytes == 300 * MIB
