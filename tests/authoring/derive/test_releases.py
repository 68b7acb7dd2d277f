from tests.authoring.derive.sampling import judge, sample


def test_small_changes_between_releases_become_rewrites_that_outlive_formatting():
    outcomes = judge(sample(["0.24.0", "0.25.0"], 30, seed=0), [60])
    rewritten = [outcome for outcome in outcomes if outcome.edits]
    assert [outcome.replays for outcome in outcomes] == [True] * 30
    assert len(rewritten) >= 0.8 * len(outcomes)
    assert sum(outcome.rewrite_holds[60] for outcome in rewritten) >= 0.95 * len(rewritten)
