import pytest

from forerun.cards.catalogue import every
from forerun.standin.timing import Burst, Kernel, Timeline, kernel_s


def time_s(kernel, card):
    return kernel_s(kernel, every()[card].hardware)


def after(bursts, launch_s=1e-5):
    timeline = Timeline(launch_s)
    for burst in bursts:
        timeline.add(burst)
    return timeline


def test_no_card_beats_its_nominal_figures_or_falls_far_below_them():
    for name, card in every().items():
        product_s = time_s(Kernel("matmul", 1e13, 1e8), name)
        assert 1 <= product_s * card.fp32_tflops / 10 < 4, name
        copy_s = time_s(Kernel("elementwise", 0, 1e11), name)
        assert 1 <= copy_s * card.bandwidth_gb_s / 100 < 1.6, name


def test_bf16_gains_nothing_before_ampere():
    fp16, bf16 = (Kernel("matmul", 1e13, 1e8, precision) for precision in ("fp16", "bf16"))
    assert time_s(bf16, "t4") > 3 * time_s(fp16, "t4")
    assert time_s(bf16, "l4") == time_s(fp16, "l4")


def test_the_hosts_work_hides_behind_the_cards_unless_the_job_waits():
    step = Burst(lead_s=0.03, launches=100, card_s=0.1)
    assert after([step] * 100).now_s == pytest.approx(10.03)
    assert after([step._replace(waits=True)] * 100).now_s == pytest.approx(13)


def test_small_kernels_go_at_the_pace_of_their_launches():
    timeline = after([Burst(0, launches=1000, card_s=0.004)] * 10)
    assert (timeline.now_s, timeline.launching_s) == pytest.approx((0.1, 0.06))


@pytest.mark.parametrize(("batch_s", "total_s", "starved_s"), [(0.05, 10, 0), (0.25, 25, 15)])
def test_workers_set_the_pace_only_when_they_are_slower(batch_s, total_s, starved_s):
    timeline = after([Burst(0, 10, 0.1, waits=True, batch_s=batch_s)] * 100)
    assert (timeline.now_s, timeline.starved_s) == pytest.approx((total_s, starved_s))


@pytest.mark.parametrize(("traffic_s", "total_s"), [(0.04, 0.1), (0.3, 0.3)])
def test_gradients_travel_beside_the_backward_pass(traffic_s, total_s):
    step = Burst(0, 10, 0.1, joins=True, overlapped_s=traffic_s)
    assert after([step]).now_s == pytest.approx(total_s)
