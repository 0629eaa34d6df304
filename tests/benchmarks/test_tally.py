from tests.benchmarks.tally import Tally


def tally_of(posted, received):
    tally = Tally()
    tally.post(posted, at=10.0)
    for second, number in enumerate(received, start=11):
        tally.receive(number, at=second)
    return tally


def test_each_arriving_once_in_any_order_is_clean():
    tally = tally_of(range(3), [2, 0, 1])
    assert (tally.missing, tally.doubled) == (0, 0)


def test_a_double_does_not_hide_a_loss():
    tally = tally_of(range(4), [0, 1, 1, 1])
    assert (tally.missing, tally.doubled) == (2, 1)


def test_a_receipt_that_was_never_posted_does_not_hide_a_loss():
    assert tally_of(range(2), [0, 7]).missing == 1


def test_the_rate_counts_only_first_receipts_of_the_numbers_asked_for():
    tally = tally_of(range(4), [0, 1, 2, 2])
    assert tally.rate(range(1, 4)) == 2 / 3


def test_delays_run_from_the_post_or_from_a_later_start():
    tally = tally_of(range(4), [0, 1, 2])
    assert tally.delays(range(4)) == [1, 2, 3]
    assert tally.delays(range(4), not_before=12) == [0, 0, 1]


def test_what_is_not_waited_for_is_not_lost_but_its_doubles_count():
    tally = tally_of(range(5), [0, 0])
    tally.forget(range(3))
    tally.receive(1, at=20)
    assert (tally.pending(range(9)), tally.missing, tally.doubled) == ([3, 4], 2, 1)
