import pytest

from formula_kit.errors import FormulaKitError
from formula_kit.files import JOB_FILE, atomic, claim_folder, finish_folder, refuse_inside


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    file = tmp_path / "data.txt"
    file.write_text("old")
    with pytest.raises(OSError, match="full"), atomic(file) as scratch:
        scratch.write_text("half")
        raise OSError("full")
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")


def test_only_the_same_unfinished_job_resumes(tmp_path):
    assert not claim_folder(tmp_path, {"seed": 1})
    assert claim_folder(tmp_path, {"seed": 1})
    with pytest.raises(FormulaKitError, match="other settings"):
        claim_folder(tmp_path, {"seed": 2})
    finish_folder(tmp_path)
    with pytest.raises(FormulaKitError, match="finished job"):
        claim_folder(tmp_path, {"seed": 1})


def test_overwrite_empties_our_own_folder_but_never_another(tmp_path):
    claim_folder(tmp_path / "ours", {})
    (tmp_path / "ours" / "old.png").touch()
    assert not claim_folder(tmp_path / "ours", {}, overwrite=True)
    assert not (tmp_path / "ours" / "old.png").exists()
    with pytest.raises(FormulaKitError, match="did not write"):
        claim_folder(tmp_path, {}, overwrite=True)
    with pytest.raises(FormulaKitError, match="inside the output"):
        refuse_inside(tmp_path, tmp_path / "ours")


def test_a_job_record_that_a_power_cut_emptied_needs_overwrite(tmp_path):
    (tmp_path / JOB_FILE).touch()
    with pytest.raises(FormulaKitError, match="--overwrite"):
        claim_folder(tmp_path, {})
    assert not claim_folder(tmp_path, {}, overwrite=True)


def test_a_job_resumes_when_a_later_release_adds_a_key_that_is_unset(tmp_path):
    claim_folder(tmp_path / "out", {"passes": [{"name": "one"}]})
    assert claim_folder(tmp_path / "out", {"passes": [{"name": "one", "new": None}]})
    with pytest.raises(FormulaKitError, match="other settings"):
        claim_folder(tmp_path / "out", {"passes": [{"name": "one", "new": 0}]})
