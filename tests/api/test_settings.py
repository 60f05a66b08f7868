import pytest

from forerun.domain.errors import UsageError
from forerun.domain.workload import Policy
from forerun.requests.options import read_options
from forerun.requests.request import policy_of


def read_policy(given):
    return policy_of(read_options(given))


@pytest.fixture(autouse=True)
def settings_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "forerun").mkdir()
    return tmp_path / "forerun" / "forerun.toml"


def test_options_beat_variables_which_beat_the_file(settings_file, monkeypatch):
    assert read_policy({}) == Policy()
    settings_file.write_text('budget = "2m"\nnetwork = true\n')
    assert read_policy({}) == Policy(budget_s=120, network=True)
    monkeypatch.setenv("FORERUN_BUDGET", "45s")
    assert read_policy({}) == Policy(budget_s=45, network=True)
    assert read_policy({"budget": 10, "network": False}) == Policy(budget_s=10)


@pytest.mark.parametrize("config_home", [".", "", "relative"])
def test_nothing_is_read_from_the_jobs_folder(tmp_path, monkeypatch, config_home):
    job = tmp_path / "job"
    for folder in (job, job / "forerun", job / "relative" / "forerun"):
        folder.mkdir(parents=True)
        (folder / "forerun.toml").write_text("budget = 1234\n")
    monkeypatch.chdir(job)
    monkeypatch.setenv("XDG_CONFIG_HOME", config_home)

    assert read_policy({}).budget_s != 1234


def test_a_file_saved_on_windows(settings_file):
    settings_file.write_bytes(b'\xef\xbb\xbfsandbox = "Landlock"\r\nbudget = 30\r\n')

    assert read_policy({}) == Policy(sandbox="landlock", budget_s=30)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"budget = 90s", "not valid TOML"),
        (b"bugdet = 90", "'bugdet' in .* is not a setting"),
        (b"[forerun]\nbudget = 90", r"no \[section\]"),
        (b"budget = true", "budget in .*forerun.toml: True is not a duration"),
        (b'sandbox = "off"', "not one of auto, namespaces, landlock, ptrace, none"),
        ("budget = 90".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_wrong_file_is_named(settings_file, content, complaint):
    settings_file.write_bytes(content)

    with pytest.raises(UsageError, match=complaint):
        read_policy({})


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("FORERUN_NETWORK", "maybe")

    with pytest.raises(UsageError, match="FORERUN_NETWORK: 'maybe'"):
        read_policy({})


def test_consent_to_leap_does_not_open_the_network(settings_file):
    settings_file.write_text("leap-with-network = true\n")

    assert read_policy({}) == Policy()
    assert read_policy({"network": True}) == Policy(network=True, leap_with_network=True)
    with pytest.raises(UsageError, match="only with --network"):
        read_policy({"leap_with_network": True})
