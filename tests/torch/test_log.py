"""TensorBoard's own reader gives back what --log wrote."""

import shutil

import pytest

events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def test_a_log_that_went_back_to_a_checkpoint_reads_as_one_run(neap_json, tmp_path):
    text, run, earlier, logs = (tmp_path / name for name in ("text", "run", "earlier", "logs"))
    text.write_text("the quick brown fox " * 100)
    train = ("train", "lm", "--data", text, "--log", logs)
    sizes = ("--depth=1", "--width=16", "--heads=2", "--context=8", "--lr=0.01", "--warmup=4")
    lines = neap_json(*train, *sizes, "--steps=100", "--eval-every=50", "--save", run)
    shutil.copy(run, earlier)
    neap_json(*train, "--resume", run, "--steps=250")
    lines += neap_json(*train, "--resume", earlier, "--steps=200")

    reader = events.EventAccumulator(str(logs), size_guidance={"scalars": 0}).Reload()

    def logged(tag):
        return {event.step: event.value for event in reader.Scalars(tag)}

    def printed(field):
        return {line["step"]: line[field] for line in lines if "step" in line and field in line}

    assert [event.step for event in reader.Scalars("loss/training")] == list(range(1, 201))
    assert logged("loss/training") == pytest.approx(printed("loss"))
    assert logged("loss/validation") == pytest.approx(printed("val_loss"))
    assert logged("accuracy/validation") == pytest.approx(printed("val_accuracy"))
    assert logged("step_ms") == pytest.approx(printed("ms"), abs=1e-3)
    assert logged("rate") == pytest.approx({n: 0.01 * min(1, n / 4) for n in range(1, 201)})
    assert logged("memory_mib/arena")[200] == pytest.approx(lines[-1]["peak_bytes"] / 2**20)
    assert min(logged("gradient_norm").values()) > 0
