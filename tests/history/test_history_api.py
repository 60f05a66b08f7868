import pytest

import forerun

TABLE = "environment,task_name,time_s,res_cpus\npi,fft,8,1\npc,sort,2,4\n"


def test_python_has_what_the_command_has(tmp_path):
    (tmp_path / "runs.csv").write_text(TABLE)
    history, copy = forerun.History(tmp_path / "a"), forerun.History(tmp_path / "b")

    assert history.import_files(tmp_path / "runs.csv")[0].added == 2
    (fft,) = history.list(machine="pi")
    assert history.show(fft.id[:8]) == fft and fft.wall_s == 8
    assert history.rightsize(name="sort")[0].requested.cpus == 4
    assert history.accuracy() == []
    history.export(tmp_path / "all.jsonl")
    assert history.forget(fft.id) == 1
    copy.import_files(tmp_path / "all.jsonl")
    assert (len(history.list()), copy.list(name="fft")) == (1, [fft])
    with pytest.raises(forerun.ForerunError, match="would replace"):
        history.export(tmp_path / "a" / "history.sqlite")
