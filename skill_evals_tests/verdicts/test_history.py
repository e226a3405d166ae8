from concurrent.futures import ThreadPoolExecutor

from skill_evals.store.store import Store
from skill_evals.verdicts.history import history, latest, names, record
from skill_evals_tests.verdicts.made_up import evaluate, task

CASE = task("a", "p p p", "f f f")


def test_a_rerun_adds_nothing_and_a_return_to_a_version_ends_on_it(tmp_path):
    store = Store(tmp_path)
    ids = [record(store, evaluate(CASE, version=version)).id for version in "AABA"]
    assert ids[0] == ids[1]
    assert [found.evaluation.measurement.version for found in history(store)] == list("ABA")
    assert latest(store, "triage", "claude:sonnet").evaluation == evaluate(CASE, version="A")


def test_any_name_has_a_history_of_its_own_inside_the_store(tmp_path):
    store = Store(tmp_path / "state")
    odd = ["..", "../../x", "a/b", "a_b", "A_B", "*", "", "é" * 400, "pi:ollama/qwen3.5:4b"]
    for name in odd:
        record(store, evaluate(CASE, skill=name, target=name))
    for name in odd:
        assert [found.evaluation.skill for found in history(store, skill=name)] == [name]
        assert [found.evaluation.skill for found in history(store, target=name)] == [name]
    assert [path.name for path in tmp_path.iterdir()] == ["state"]


def test_writers_at_once_lose_nothing_and_repeat_nothing(tmp_path):
    def write(version):
        return record(Store(tmp_path), evaluate(CASE, version=version)).id

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(write, "A" * 8))) == 1
        list(pool.map(write, "BCDEFGHI"))
    assert len(history(Store(tmp_path))) == 9


def test_a_damaged_result_is_recorded_again(tmp_path):
    store = Store(tmp_path)
    record(store, evaluate(CASE))
    (store.root / f"{names(store)[0]}.json").write_text("{")
    assert latest(store, "triage", "claude:sonnet") is None
    again = record(store, evaluate(CASE))
    assert history(store) == [again]
