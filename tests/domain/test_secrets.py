import pytest

from forerun.domain.secrets import MASK, Scrubber


@pytest.mark.parametrize(
    "command",
    [
        ["job", "--token", "s3cr"],
        ["job", "--hf_token=s3cr with spaces"],
        ["env", "AWS_SECRET_ACCESS_KEY=s3cr", "job"],
        ["job", "db.password=s3cr"],
        ["sh", "-c", "export API_KEY='s3cr x'; job --password s3cr"],
        ["curl", "-H", "Authorization: Bearer s3cr-and-more"],
        ["curl", "-u", "me:s3cr", "https://x.test/?sig=s3cr&a=1"],
        ["job", "postgres://me:s3cr@p@host/db"],
        ["job", '{"apiKey": "s3cr"}'],
        ["mysqldump", "-ps3cr"],
        ["job", "sk-s3cr0123456789abcdef"],
        ["job", "--accountKey", "s3cr"],
        ["job", "AccountName=a;AccountKey=s3cr==;"],
        ["env", "DB_PASSWORD_REPLICA=s3cr", "OPENAI_API_KEY_2=s3cr", "HF_TOKEN_WRITE=s3cr", "job"],
    ],
)
def test_secrets_are_masked(command):
    assert "s3cr" not in " ".join(Scrubber(command).words())


def test_ordinary_words_stay():
    command = ("train.py", "--max-tokens", "512", "--tokenizer=bert", "--passes", "3", "a/b.csv")
    command += ("--token-limit", "9", "KEY_SIZE=4", "--password-length=8", "--monkey", "yes")

    assert Scrubber(command, {"PWD": "a/b.csv"}).words() == command


@pytest.mark.parametrize(
    "text",
    [
        'password: str = "s3cr"',
        'connect(password=b"s3cr")',
        'connect(password=\n    "s3cr")',
        'TOKEN = (\n    "s3cr"\n    "s3cr, more"\n)',
        'API_KEYS = ["s3cr", "s3cr2"]',
        'privateKey = "s3cr"',
        'for row in fetch(url, auth=("me", "s3cr")):',
        'key = os.environ.get("API_KEY", "s3cr")',
        'parser.add_argument("--token", type=str, default="s3cr")',
        'for page in pages(token="s3cr and the line is cut he',
        'args: ["--token", "s3cr"]',
        "args:\n  - --token\n  - s3cr\n",
        "env:\n  - name: HF_TOKEN\n    value: s3cr\n",
        "-----BEGIN RSA PRIVATE KEY-----\nMIIs3cr\n-----END RSA PRIVATE KEY-----",
        "post('https://hooks.slack.com/services/T0/B0/s3cr')",
    ],
)
def test_secrets_in_source_lines_and_plans_are_masked(text):
    assert "s3cr" not in Scrubber().text(text)


@pytest.mark.parametrize("text", ["for row in sorted(rows, key=len):", "#SBATCH --mem=4G"])
def test_ordinary_lines_stay(text):
    assert Scrubber().text(text) == text


def test_a_known_value_is_masked_however_it_is_escaped_and_wherever_it_lies():
    scrubber = Scrubber(env={"DB_PASSWORD": "it's$50%", "SSH_KEY": "medium"})
    result = {"confidence": "medium", "new": [{"field": "a it''s$$50% b"}, ("it's$$50%%", 1)]}

    assert scrubber.within(result) == {
        "confidence": "medium",
        "new": [{"field": f"a {MASK} b"}, (MASK, 1)],
    }


def test_a_variable_is_masked_by_its_name():
    plan = {"environment": {"HF_TOKEN": "abc", "OMP_NUM_THREADS": "2"}}

    assert Scrubber().within(plan) == {"environment": {"HF_TOKEN": MASK, "OMP_NUM_THREADS": "2"}}
