"""SciPy's solvers, on a right-hand side that sleeps. A count of its calls gives the truth."""

import pytest

pytestmark = pytest.mark.timing
integrate = pytest.importorskip("scipy.integrate")

CALLS = {
    "every step": "r = solve_ivp(slope, (0, 4000), [1, 0], dense_output=True)\n"
    "check(r.t[-1] == 4000 and r.y.shape[1] == len(r.t) > 4000 and r.sol(2000).size == 2)",
    "t_eval": "r = solve_ivp(slope, (0, 4000), [1, 0], 'LSODA', t_eval=range(4000))\n"
    "check(r.y.shape == (2, 4000) and abs(r.y).max() < 9)",
    "odeint": "check(odeint(slope, [1, 0], range(2000), tfirst=True).shape == (2000, 2))",
}


@pytest.mark.parametrize("call", CALLS)
def test_an_oscillator(predict, call):
    times = []
    names = {"slope": lambda t, y: times.append(t) or [y[1], (1 - y[0] ** 2) * y[1] - y[0]]}
    exec(CALLS[call], {**vars(integrate), **names, "check": bool})
    job = "from scipy.integrate import *\n"
    job += "def slope(t, y): return time.sleep(0.002) or [y[1], (1 - y[0] ** 2) * y[1] - y[0]]\n"

    answer = predict(job + CALLS[call], budget=12)

    assert answer.wall_s.low < 0.0021 * len(times) < answer.wall_s.high < 0.005 * len(times)
    assert "solver_steps" in answer.codes


def test_steps_that_keep_growing_are_not_extended(predict):
    answer = predict("""
        from scipy.integrate import solve_ivp
        solve_ivp(lambda t, y: time.sleep(0.002) or -y * y, (0, 1e9), [1], rtol=1e-11, atol=1e-20)
    """, budget=5)  # fmt: skip

    assert answer.wall_s.value is None
