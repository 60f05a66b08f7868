import gzip
import json
import re
from dataclasses import replace
from datetime import datetime

import pytest

import forerun
from forerun.domain.units import GIB, MIB
from forerun.history.importers import cells
from forerun.history.interface import Selection
from forerun.history.store import Store
from forerun.report.history import list_text

SACCT = """\
JobID|JobName|State|NCPUS|NTasks|Elapsed|TotalCPU|ReqMem|MaxRSS|Timelimit|End
7|align|COMPLETED|4||01:00:00|02:00:00|1000Mc||2-00:00:00|2024-03-25T10:00:00
7.batch|batch|COMPLETED|4|1|01:00:00|02:00:00||2097152K||2024-03-25T10:00:00
7.extern|extern|COMPLETED|4|1|01:00:00|00:00:00||1024K||2024-03-25T10:00:00
8|huge|COMPLETED|1||06:57|06:57.500|2T||UNLIMITED|2024-03-25T10:00:00
8.batch|batch|COMPLETED|1|1|06:57|06:57.500||1.50T||2024-03-25T10:00:00
9|align|COMPLETED|4||01:10:00|00:00:00|4G||1:00:00|2024-03-26T10:00:00
10|cached|COMPLETED|1||00:10:00|00:00:00|10G||1:00:00|2024-03-26T10:00:00
10.batch|batch|COMPLETED|1|1|00:10:00|00:00:00||9.98G||2024-03-26T10:00:00
11|slow|TIMEOUT|1||1-00:00:27|00:00:00|1G||1-00:00:00|2024-03-26T10:00:00
12|fat|FAILED|1||00:01:00|00:00:00|8G||1:00:00|2024-03-26T10:00:00
12.0|python|OUT_OF_MEMORY|1|1|00:01:00|00:00:00||5G||2024-03-26T10:00:00
13|mpi|COMPLETED|4||00:01:00|00:00:00|8G||1:00:00|2024-03-26T10:00:00
13.0|solver|COMPLETED|4|4|00:01:00|00:00:00||1G||2024-03-26T10:00:00
14|waiting|PENDING|1||00:00:00|00:00:00|1G||1:00:00|Unknown
"""
GNU_TIME = """\
the job's own output
Command terminated by signal 9
\tCommand being timed: "./sim --token abc123"
\tUser time (seconds): 110.00
\tSystem time (seconds): 10.00
\tElapsed (wall clock) time (h:mm:ss or m:ss): 1:00.00
\tMaximum resident set size (kbytes): 2048
\tExit status: 0
"""


def figures(entries):
    return [(e.name, e.status, e.wall_s, e.cpu_cores, e.ram_bytes) for e in entries]


def codes(forecast):
    return {warning.code for warning in forecast.warnings}


def test_sacct(read):
    entries = read(SACCT)

    assert figures(entries) == [
        ("align", "finished", 3600, 2, 2 * GIB),
        ("huge", "finished", 417, 417.5 / 417, 1536 * GIB),
        ("align", "finished", 4200, None, None),
        ("cached", "finished", 600, None, round(9.98 * GIB)),
        ("slow", "timeout", 86427, None, None),
        ("fat", "out_of_memory", 60, None, 5 * GIB),
        ("mpi", "finished", 60, None, GIB),
    ]
    assert (entries[0].requested_bytes, entries[0].requested_s) == (4000 * MIB, 172800)


def test_imported_jobs_are_forecast_by_name(read):
    read(SACCT)
    align, slow, fat = (forerun.predict(name=name) for name in ("align", "slow", "fat"))

    assert (align.wall_s.value, align.ram_bytes.value, align.machine) == (3900, 2 * GIB, "slurm")
    assert (slow.wall_s.value, slow.wall_s.low, slow.ram_bytes) == (None, 86427, None)
    assert (fat.ram_bytes.value, fat.ram_bytes.low, fat.confidence) == (None, 8 * GIB, "low")
    assert forerun.predict(name="mpi").ram_bytes.high > 4 * GIB
    assert "maybe_cache" in codes(forerun.predict(name="cached"))


@pytest.mark.parametrize(
    "saved",
    [
        SACCT.replace("JobID|JobName", "Job ID|Job Name").replace("MaxRSS", "Max RSS"),
        "\ufeff" + SACCT.replace("\n", "|\r\n"),
        "Jobs of March\n\n" + SACCT.replace("|", ";").replace("\n8;", "\n;;;\n\n8;"),
        SACCT.replace("|", ",").lower().replace("2024-03-25t", "25.03.2024 "),
        SACCT.replace("|", "\t").replace("1.50T", "1,50T") * 2,
    ],
)
def test_the_same_jobs_again_however_saved_add_nothing(read, home, saved):
    once = read(saved)
    assert read(SACCT) == once
    with Store(home) as store:
        store.forget(Selection())
    assert read(SACCT) == once


def test_sacct_in_columns(read):
    entries = read(
        "       JobID      State    Elapsed     MaxRSS \n"
        "------------ ---------- ---------- ---------- \n"
        "51           OUT_OF_ME+   00:06:17 \n"
        "51.bat+      OUT_OF_ME+   00:06:17  139994035 \n"
    )

    assert figures(entries) == [("51", "out_of_memory", 377, None, 139994035)]


def test_slurms_times_change_meaning_with_their_shape():
    texts = ("30", "4:00", "1:02:03", "2-12", "3-00:00", "1-02:03:04", "06:57.500")

    assert list(map(cells.slurm_time_s, texts)) == [1800, 240, 3723, 216000, 259200, 93784, 417.5]


def test_nextflow(read):
    entries = read(
        "task_id\thash\tname\tstatus\tduration\trealtime\t%cpu\tpeak_rss\n"
        "1\taa/1\tSORT (x)\tCOMPLETED\t2h\t1h 2m 3s\t250,0%\t1,5 GB\n"
        "2\taa/2\tSORT (y)\tFAILED\t-\t-\t-\t-\n"
        "3\taa/3\tRAW\tCOMPLETED\t524\t500\t97.0\t5767168\n"
        "9\taa/1\tSORT (x)\tCACHED\t2h\t1h 2m 3s\t250,0%\t1,5 GB\n"
    )

    assert figures(entries) == [
        ("SORT", "finished", 3723, 2.5, 1.5 * GIB),
        ("SORT", "failed", None, None, None),
        ("RAW", "finished", 0.5, 0.97, 5767168),
    ]


def test_snakemake_keeps_equal_repeats_and_is_named_by_its_file(read):
    text = (
        "s\th:m:s\tmax_rss\tcpu_time\n" + "10\t0:00:10\t512.00\t20\n" * 2 + "1\t0:00:01\tNA\tNA\n"
    )
    read(text, name="map.tsv")

    assert figures(read(text, name="map.tsv")) == [
        *[("map", "finished", 10, 2, 512 * MIB)] * 2,
        ("map", "finished", 1, None, None),
    ]


def test_hyperfine_and_gnu_time(read):
    result = {
        "command": "a",
        "mean": 2,
        "user": 3,
        "system": 1,
        "times": [1, 3],
        "exit_codes": [0, 1],
    }

    assert figures(read(json.dumps({"results": [result]}), GNU_TIME)) == [
        ("a", "finished", 1, 2, None),
        ("a", "failed", 3, 2, None),
        ("./sim --token ***", "failed", 60, 2, 2 * MIB),
    ]


def test_gnu_time_is_found_after_long_output(read):
    assert read("output\n" * 78 + GNU_TIME)[0].status == "failed"


def test_a_record_table_names_its_machines(read):
    table = "environment,res_cpus,task_name,time_s\npi,1,fft,8\npi,4,fft,2\npc,1,fft,1\n"
    entries = read(gzip.compress(table.encode()), name="records.csv.gz")

    assert entries[1].features == {"res_cpus": "4", "task_name": "fft"}
    assert forerun.predict(name="fft", on="pi", cpus=4).wall_s.value == 2
    with pytest.raises(forerun.ForerunError, match=r"has run on 'pc', 'pi'\. Choose one with --on"):
        forerun.predict(name="fft")


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (SACCT.replace("01:10:00", "soon"), "line 7: elapsed 'soon' is not a time"),
        (SACCT + "15|cut|COMPL", "line 16: it has 3 cells"),
        (SACCT.replace("2024-03-26T", "03/04/2024 "), "line 7: .* the day or the month first"),
        (SACCT.replace("\n8|", "\n88|"), "line 6: a step of job 8"),
        ("environment,time_s\npi,1\npi,0\n", "line 3: time_s must be above zero"),
        ("environment;time_s\npi;1,250\n", "line 2: .* decimals or thousands"),
        ('{"results": [\n{"command": }]}', "line 2: this is not valid JSON"),
        ('{"forerun_history": 1}\n{"id": 3}\n', "line 2: this is not an entry"),
        ('{"forerun_history": 3}\n', "later forerun"),
        (GNU_TIME[:-16], "line 3: this report has no end"),
        (SACCT.encode("utf-16"), "Save it as UTF-8"),
        ("", "format is not known"),
        ("a shopping list\n" * 100, "format is not known. forerun reads .* hyperfine"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_imported(read, home, bad, complaint):
    with pytest.raises(forerun.ForerunError, match=complaint):
        read(SACCT, bad)

    with Store(home) as store:
        assert not list(store.every(Selection()))


def test_a_bar_in_a_jobs_name(read):
    entries = read(
        "JobID|JobName|State|Elapsed|SubmitLine|MaxRSS\n"
        "1|zcat a.gz | wc|COMPLETED|00:01:00|sbatch --wrap zcat a.gz | wc|\n"
        "1.batch|batch|COMPLETED|00:01:00||1M\n"
        "2|plain|COMPLETED|00:02:00|sbatch --wrap a || b|\n"
    )

    assert [(e.name, e.wall_s) for e in entries] == [("zcat a.gz | wc", 60), ("plain", 120)]


def test_names_that_sacct_cut_are_kept_apart_until_they_come_whole(read):
    cut = read(
        "JobID           JobName    Elapsed \n"
        "------------ ---------- ---------- \n"
        "1            train_mod+   00:01:00 \n"
        "2            train_mod+   09:00:00 \n"
        "3                   g++   00:00:10 \n"
    )
    assert [e.name for e in cut] == ["train_mod+ (job 1)", "train_mod+ (job 2)", "g++"]

    whole = read("JobID|JobName|Elapsed|MaxRSS\n1|train_model_a|00:01:00|\n1.0|x|00:01:00|1G\n")
    assert (len(whole), whole[0].name, whole[0].ram_bytes) == (3, "train_model_a", GIB)


@pytest.mark.parametrize(("later", "month"), [("9/13/2023", 9), ("13/1/2023", 1)])
def test_a_later_date_settles_the_order_of_day_and_month(read, later, month):
    rows = [f"{n}|00:01:00|9/1/2023 09:25:23" for n in range(2500)] + [
        f"9999|00:01:00|{later} 1:00"
    ]
    entries = read("\n".join(["JobID|Elapsed|End", *rows]))

    assert len(entries) == 2501
    assert datetime.fromtimestamp(entries[0].at_s) == datetime(2023, month, 10 - month, 9, 25, 23)


@pytest.mark.parametrize("wall", ["120.5", '"120.5"'])
def test_snakemakes_json_lines(read, wall):
    (run,) = read(
        f'{{"s": {wall}, "max_rss": 900.0, "cpu_time": 118.0, "rule_name": "trim", '
        '"input_size_mb": {"a": 1.5, "b": 2.5}, "resources": {"mem_mb": 2000, "tmpdir": "/tmp"}}\n'
    )

    assert figures([run]) == [("trim", "finished", 120.5, 118 / 120.5, 900 * MIB)]
    assert (run.input_bytes, run.requested_bytes) == (4 * MIB, 2000 * MIB)


def test_a_trace_with_a_column_twice_and_raw_times_with_a_point(read):
    (task,) = read("name,realtime,realtime,complete\nA,10m,600000,1759849601991.0\n")

    assert (task.wall_s, task.at_s) == (600, 1759849601.991)


@pytest.mark.parametrize(("spelt", "wall_s"), [("12m 30.50s", 750.5), ("1h 02m 03s", 3723)])
def test_busyboxs_time(read, spelt, wall_s):
    assert read(GNU_TIME.replace("1:00.00", spelt))[0].wall_s == wall_s


def test_hyperfine_2(read):
    run = {
        "time_wall_clock": {"value": 2.0, "unit": "second"},
        "time_user": {"value": 3.0, "unit": "second"},
        "time_system": {"value": 1.0, "unit": "second"},
        "memory_peak_resident": {"value": 4096.0, "unit": "byte"},
        "exit_code": 0,
    }
    export = {"schema_version": 2, "results": [{"command": "a", "measurements": [run]}]}

    assert figures(read(json.dumps(export))) == [("a", "finished", 2, 2, 4096)]


@pytest.mark.parametrize(
    "times", [("1,240.5", "1,250", "8.5"), ("1.240,5", "1.250", "8,5"), ("1 240.5", "1 250", "8.5")]
)
def test_a_columns_other_numbers_show_its_decimal_mark(read, times):
    entries = read("environment;time_s\n" + "".join(f"pi;{each}\n" for each in (*times, "")))

    assert [entry.wall_s for entry in entries] == [1240.5, 1250, 8.5]


def test_the_list_has_whole_commands_and_the_time_of_day(read):
    command = "python embed.py " + "--flag value " * 20 + "--batch 64"
    entry = replace(read(SACCT)[0], name=None, command=command)

    assert re.search(f"2024-03-25 10:00 .* {command}$", list_text([entry]))
