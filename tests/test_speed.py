"""The benchmark's own logic. Nothing here is timed."""

from pkgutil import resolve_name

import pytest
from helpers import ROOT


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from speed import __main__

    return __main__


def test_every_patch_that_can_be_left_out_is_still_there_and_is_timed(speed):
    timed = {name for job in speed.JOBS.values() for names in job.patches for name in names.split(" + ")}
    assert timed == set(speed.ours.PATCHES)
    for target in (target for targets in speed.ours.PATCHES.values() for target in targets):
        assert resolve_name(f"hf_taskdesc.{target}")


@pytest.mark.parametrize(
    ("job", "rows", "seconds", "wanted"),
    [
        ("predict", 16, [3], "generate, batch 16"),
        ("predict", 160, [3, 4], "generate, batch 16"),
        ("predict", 160, [3, 2, 2.5], "generate, batch 64"),
        ("predict", 160, [3, 2, 1], "generate, batch 256"),
        ("audit", 16, [3, 2], "lm-eval, batch 64"),  # two prompts for each row
    ],
)
def test_a_peer_is_given_its_best_batch_size(speed, job, rows, seconds, wanted, tmp_path):
    speed.JOBS[job].write(work := speed.Work(job, "long", rows, "none", "float32", str(tmp_path)))
    runs = iter(speed.Measured(each, 0, each) for each in seconds)
    name, peer = speed.fastest_peer(work, lambda _: next(runs))
    assert (name, peer.seconds, list(runs)) == (wanted, min(seconds), [])


@pytest.mark.parametrize("options", ["--jobs lora --shapes apart", "--jobs predict --patches"])
def test_options_that_choose_nothing_are_refused(speed, options, monkeypatch):
    monkeypatch.setattr("sys.argv", ["speed", *options.split()])
    with pytest.raises(SystemExit, match=r"nothing to time\. Of the shapes, lora has shared, long"):
        speed.main()
