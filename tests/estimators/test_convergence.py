"""Loops that run until they converge, on virtual time."""

import pytest

LOOPS = {
    "while": "error, n = 1.0, 0\n"
    "while error > tolerance:\n    time.sleep(0.02); n += 1; error = residual(n)",
    "call in the test": "n = 1\nwhile residual(n) > tolerance:\n    time.sleep(0.02); n += 1",
    "break": "for n in range(1, 1_000_000):\n    time.sleep(0.02)\n"
    "    if residual(n) < tolerance: break\nelse:\n    sys.exit('no convergence')",
    "flag": "done, n = False, 0\nwhile not done:\n    time.sleep(0.02); n += 1\n"
    "    if tolerance >= residual(n): done = True",
}
RESIDUALS = {
    "geometric": "math.exp(-n / 2000)",
    "steep at first": "math.exp(-n / 3000) / n",
    "two parts": "math.exp(-n / 20) + 0.01 * math.exp(-n / 2000)",
}


def job(loop, residual):
    return f"import math, random\ntolerance = 1e-8\nresidual = lambda n: {residual}\n{LOOPS[loop]}"


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("residual", RESIDUALS)
def test_the_end_follows_from_the_residuals_trend(simulate, loop, residual):
    answer = simulate(job(loop, RESIDUALS[residual]))

    assert answer.is_right(within=0.1) and answer.holds()
    assert "converges" in answer.codes and answer.confidence != "high"


def test_the_cap_is_given_beside_the_likely_end(simulate):
    answer = simulate(job("break", RESIDUALS["geometric"]))

    assert answer.early_stop.cap_s.value == pytest.approx(20_000, rel=0.02)


def test_a_cap_that_comes_first_is_the_end(simulate):
    capped = job("break", RESIDUALS["geometric"]).replace("1_000_000", "9000")

    assert simulate(capped.partition("else:")[0]).is_right()


@pytest.mark.parametrize("residual", ["random.Random(n).random() / n", "1e-7 + 1 / n**3"])
def test_a_residual_that_jumps_about_or_levels_off_tells_nothing(simulate, residual):
    assert simulate(job("while", residual)).wall_s.value is None
