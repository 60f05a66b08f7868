"""Branches that a jump could pass by, and state that it has to carry along."""

import pytest


@pytest.mark.parametrize("members", ["[3210, 7321]", "MILESTONES"])
def test_milestones_are_visited(simulate, members):
    answer = simulate(f"""
        MILESTONES = {{3210, 7321}}
        reached = []
        for step in range(10000):
            time.sleep(0.01)
            if step in {members}:
                time.sleep(0.01)
                reached.append(step)
        check(set(reached) == MILESTONES)
    """)
    assert answer.is_right()
    assert "unseen_branch" not in answer.codes


@pytest.mark.parametrize(
    ("test", "warns"),
    [
        ("is_due(step, 1234)", True),
        ("step & 2047 == 1000", True),
        ("is_due(step, 3)", False),
        ("SAVE and is_due(step, 1234)", False),
        ("step and step % 1234 == 0", False),
    ],
)
def test_a_branch_that_was_neither_foreseen_nor_seen_is_named(simulate, test, warns):
    answer = simulate(f"""
        SAVE = False
        def is_due(step, every):
            return step % every == 0
        for step in range(10000):
            time.sleep(0.01)
            if {test}:
                time.sleep(0.01)
    """)
    assert ("unseen_branch" in answer.codes) == warns


@pytest.mark.parametrize(
    ("test", "again"),
    [
        ("len(rows) == 500", "check(len(rows) == 500); rows = []"),
        ("len(rows) >= 500", "rows.clear()"),
        ("waited >= 500", "waited = 0"),
        ("step >= due", "due += 500"),
        ("step - last >= 500", "last = step"),
        ("time.time() - saved_at > 0.6", "saved_at = time.time()"),
    ],
)
def test_a_branch_that_sets_itself_again_keeps_its_period(simulate, test, again):
    answer = simulate(f"""
        rows, waited, due, last, saved_at = [], 0, 500, 0, time.time()
        for step in range(100_000):
            time.sleep(0.001)
            rows.append(step)
            waited += 1
            if {test}:
                time.sleep(0.5)
                {again}
    """)

    assert answer.is_right()


def test_such_a_branch_may_be_in_a_method(simulate):
    answer = simulate("""
        class Saver:
            n = 0
            def tick(self):
                self.n += 1
                if self.n >= 100:
                    time.sleep(1)
                    self.n = 0
        saver = Saver()
        for step in range(10000):
            time.sleep(0.01)
            saver.tick()
    """)

    assert answer.is_right()


def test_a_threshold_left_behind_by_a_jump_does_not_fire_at_every_step(simulate):
    answer = simulate("""
        step, due = 0, 300
        for epoch in range(10):
            for batch in range(3000):
                time.sleep(0.002)
                step += 1
                if step >= due:
                    time.sleep(0.2)
                    due += 300
    """)

    assert answer.is_right()


def test_a_setting_that_changes_at_one_step_holds_from_then_on(simulate):
    answer = simulate("""
        pause_s = 0.005
        for step in range(10000):
            if step == 8000:
                pause_s = 0.05
            time.sleep(pause_s)
    """)

    assert answer.is_right()


def test_a_helper_may_end_the_loop_by_raising(simulate):
    answer = simulate("""
        def look(step):
            if step >= 3000:
                raise TimeoutError
        try:
            for step in range(100_000):
                time.sleep(0.02)
                look(step)
        except TimeoutError:
            pass
    """)

    assert answer.is_right()


@pytest.mark.parametrize("cool", ["heat *= 0.999", "heat = heat * 0.999"])
def test_cooling_by_a_factor_has_a_known_end(simulate, cool):
    answer = simulate(f"""
        heat = 100.0
        while heat > 0.01:
            time.sleep(0.01)
            {cool}
    """)

    assert answer.iterations()["job.py:3"] == pytest.approx(9206, abs=2)


@pytest.mark.parametrize("test", ["todo", "len(todo) > 0"])
def test_a_queue_that_is_drained_has_a_known_end(simulate, test):
    answer = simulate(f"""
        todo = __import__("collections").deque(range(5000))
        while {test}:
            todo.popleft()
            time.sleep(0.02)
    """)

    assert answer.is_right()
