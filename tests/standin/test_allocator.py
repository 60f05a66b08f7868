import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forerun.standin.allocator import MIB, Allocator, OutOfMemory


@pytest.mark.parametrize(
    ("size", "allocated", "reserved"),
    [
        (1, 512, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),  # A rest of 1 MiB is not split off.
        (int(12.5 * MIB), int(12.5 * MIB), 14 * MIB),
    ],
)
def test_requests_are_rounded_as_pytorch_rounds_them(size, allocated, reserved):
    allocator = Allocator()
    allocator.allocate(size)
    assert (allocator.allocated_bytes, allocator.reserved_bytes) == (allocated, reserved)


def test_freed_neighbours_merge_and_serve_a_larger_request():
    allocator = Allocator()
    for event in (6 * MIB, 6 * MIB, 6 * MIB, -1, -2, 12 * MIB):
        allocator.apply(event)
    assert allocator.peak_reserved_bytes == 20 * MIB


def test_a_full_allocator_gives_its_cache_back_before_it_fails():
    allocator = Allocator(capacity_bytes=100 * MIB)
    for event in (60 * MIB, -1, 80 * MIB):
        allocator.apply(event)
    assert allocator.peak_reserved_bytes == 80 * MIB
    with pytest.raises(OutOfMemory):
        allocator.allocate(30 * MIB)


def test_a_small_tensor_pins_the_large_segment_that_it_was_cut_from():
    allocator = Allocator(capacity_bytes=100 * MIB)
    for event in (60 * MIB, -1, 2 * MIB):
        allocator.apply(event)
    with pytest.raises(OutOfMemory):
        allocator.allocate(70 * MIB)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(1, 40 * MIB), max_size=30), st.randoms(use_true_random=False))
def test_all_memory_comes_back_whatever_the_order(sizes, random):
    allocator, live = Allocator(), []
    for size in sizes:
        live.append(allocator.allocate(size))
        if random.random() < 0.4:
            allocator.free(live.pop(random.randrange(len(live))))
        assert allocator.allocated_bytes <= allocator.reserved_bytes
    for request in live:
        allocator.free(request)
    allocator.empty_cache()
    assert allocator.allocated_bytes == allocator.reserved_bytes == 0
