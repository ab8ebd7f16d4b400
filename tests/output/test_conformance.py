from tests.output.conformance import verdicts


def test_the_conformance_counts_do_not_fall():
    passed = [verdict for verdict in verdicts() if verdict.passed]
    assert sum(not verdict.truncated for verdict in passed) >= 414
    assert sum(verdict.truncated for verdict in passed) >= 24
