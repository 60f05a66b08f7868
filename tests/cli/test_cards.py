import json

import pytest

from forerun.cards import catalogue
from forerun.domain.errors import BadFile, UsageError


def test_the_list_has_the_shipped_cards_and_the_users(forerun):
    added = forerun("machine", "add-card", "A10G", "--like", "rtx3090", "--memory-gib", "22")
    assert added.returncode == 0, added.stderr
    cards = {c["id"]: c for c in json.loads(forerun("machine", "list", "--json").stdout)["cards"]}
    assert (cards["a10g"]["memory_gib"], cards["a10g"]["capability"]) == (22, 8.6)
    assert all("2026-" in card["price_source"] for card in cards.values() if card["price"])


def test_an_own_price_replaces_the_shipped_one_until_it_is_removed():
    assert catalogue.add("l4", None, {"price": 0.2}).price_source == "your own"
    assert catalogue.add("l4", None, {"scheduler_name": "nvidia_l4"}).price == 0.2
    assert catalogue.remove("L4") and catalogue.find("l4").price == 0.708


@pytest.mark.parametrize(
    ("name", "like", "changes"),
    [
        ("new", None, {}),
        ("new", "nothing", {}),
        ("../x", "l4", {}),
        ("l4", None, {"watts": 0.0}),
        ("l4", None, {"price": float("nan")}),
    ],
)
def test_a_bad_card_is_refused_and_nothing_is_stored(home, name, like, changes):
    with pytest.raises(UsageError):
        catalogue.add(name, like, changes)
    assert not (home / "cards.json").exists()


@pytest.mark.parametrize(
    "text", ["{", '{"schema": 2, "cards": {}}', '{"schema":1,"cards":{"x":{}}}']
)
def test_a_damaged_file_is_named_and_left_alone(home, text):
    (home / "cards.json").write_text(text)
    with pytest.raises(BadFile, match=r"cards\.json"):
        catalogue.add("l4", None, {"price": 1.0})
    assert (home / "cards.json").read_text() == text


def test_cards_and_machines_are_not_compared(forerun):
    refused = forerun("plan", "--on", "l4", "--on", "board", "--", "true")
    assert refused.returncode == 2 and "'board' is not" in refused.stderr


@pytest.mark.parametrize(("name", "meant"), [("A100", "a100-80-sxm"), ("RTX 4090", "rtx4090")])
def test_a_loose_name_is_answered_with_the_cards_that_it_may_mean(forerun, name, meant):
    refused = forerun("predict", "--on", name, "--", "true")
    assert refused.returncode == 2 and meant in refused.stderr and "l40s" not in refused.stderr
