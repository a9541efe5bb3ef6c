import pytest
import torch

from formula_kit.doctor import diagnose, rehearsal
from formula_kit.model.shape import Shape, Tower
from formula_kit.render import programs

TINY = Tower(layers=1, width=16, heads=1, mlp=16)
TOY = Shape(tile=16, vision=TINY, llm=TINY, head_width=8)
STAGES = [
    "device",
    "llm",
    "projector",
    "vision",
    "llm-projector",
    "grpo",
    "resume",
    "self-training",
    "export",
    "predict",
]


def test_a_style_whose_packages_are_missing_is_named_with_their_install_line(monkeypatch):
    monkeypatch.setattr(programs, "find_files", lambda names: ())
    findings = {finding.name: finding for finding in diagnose()}
    for name in ("paper style", "typefaces"):
        assert findings[name].ok
        assert f"{programs.INSTALL} " in findings[name].detail
    assert findings["paper style"].detail != findings["typefaces"].detail


def test_the_rehearsal_runs_every_stage_without_tex_and_goes_on_after_a_failure(monkeypatch, caplog):
    train = rehearsal.train_pass

    def fail_once(job, settings):
        if settings.name == "projector":
            raise RuntimeError("CUDA error: no kernel image\nand more")
        train(job, settings)

    monkeypatch.setattr(rehearsal, "train_pass", fail_once)
    monkeypatch.setattr("subprocess.Popen.__init__", lambda _, command, **__: pytest.fail(f"it ran {command}"))
    findings = list(rehearsal.rehearse(TOY, device="cpu", images=1, label_tokens=2))
    assert [finding.name for finding in findings] == STAGES
    faults = {finding.name: finding.detail for finding in findings if not finding.ok}
    assert faults == {"projector": "CUDA error: no kernel image"}
    assert "samples/s" in findings[1].detail
    assert "learning little" not in caplog.text


def test_no_stage_lets_cudnn_plan_its_attention_and_the_callers_choice_comes_back(monkeypatch):
    attend, allowed = torch.nn.functional.scaled_dot_product_attention, []

    def watched(*args, **options):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*args, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    assert all(finding.ok for finding in rehearsal.rehearse(TOY, device="cpu", images=1, label_tokens=2))
    assert set(allowed) == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_the_rehearsal_says_at_once_that_there_is_no_gpu(cli):
    outcome = cli("doctor", "--gpu")
    assert (outcome.status, outcome.out) == (2, "")
    assert "sees no CUDA GPU" in outcome.err


@pytest.mark.cuda
def test_the_rehearsal_passes_at_the_full_shape(cli):
    if torch.cuda.mem_get_info()[0] < 15e9:
        pytest.skip("it needs a 16 GB card")
    outcome = cli("doctor", "--gpu")
    assert outcome.status == 0, outcome.out
    assert outcome.out.count("peak") == len(STAGES) - 1
