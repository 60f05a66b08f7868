import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from benchmarks.corpus import scripts
from benchmarks.corpus.__main__ import steps_left


def test_each_half_has_its_own_repositories_and_every_area():
    listed = scripts.load()
    first, second = ([s for s in listed if s.half == half] for half in scripts.HALVES)

    assert len({script.name for script in listed}) == len(first) + len(second) >= 60
    assert not {s.repository for s in first} & {s.repository for s in second}
    assert {script.area for script in first} == {script.area for script in second}


def test_a_probe_lies_between_the_full_runs_and_a_stopped_run_goes_on(tmp_path):
    script = next(script for script in scripts.load() if not script.inputs)
    (tmp_path / script.repository).mkdir(parents=True)
    job, programs = scripts.as_job(script, tmp_path, Path(sys.executable)), ["forerun", "baseline"]
    done = {"job": job.name, "command": job.argv("full")}

    assert steps_left(job, programs, 2, []) == ["truth", "forerun", "truth", "baseline"]
    assert steps_left(job, programs, 2, [done, done | {"program": "forerun"}, done]) == ["baseline"]
