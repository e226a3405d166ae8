"""Any two cells of the matrix compare, and the cheapest is named only on evidence."""

from msgspec.structs import replace

from benchmarks import comparison_simulation as simulation
from benchmarks.baseline_simulation import all_at
from skill_evals.reports.across_targets import across_lines
from skill_evals.verdicts.across_targets import across_targets
from skill_evals_tests.verdicts.made_up import evaluate, having, marking, task, tasks


def on(target, ours, theirs, price, count=20, **fields):
    cases = tasks(count, ours, theirs)
    for arm, cost in (("with_skill", 1.2 * price), ("without_skill", price)):
        cases = [having(case, arm, cost=[cost * n for n in (0.9, 1, 1.1)]) for case in cases]
    return evaluate(*cases, target=target, **fields)


def cheapest(*evaluations):
    [found] = across_targets(evaluations)
    cell = None if found.cheapest is None else found.cells[found.cheapest]
    return cell and (cell.target, cell.arm)


def test_the_small_model_with_the_skill_is_as_good_as_the_large_one_without():
    both = on("large", "p p p", "p p p", 1), on("small", "p p p", "f f f", 0.1)
    assert cheapest(*both) == ("small", "with_skill")
    text = "\n".join(across_lines(*across_targets(both)))
    assert "cheapest within 10 points of the best: small with, $0.12 a trial" in text
    assert text.count("-88% (") == 1  # small with, against large without


def test_a_few_equal_scores_name_no_set_up():
    both = on("large", "p p p", "p p p", 1, 3), on("small", "p p p", "f f f", 0.1, 3)
    assert cheapest(*both) is None
    assert "no set-up is shown to be within 10 points" in across_lines(*across_targets(both))[1]


def test_refusals_of_the_others_do_not_make_a_cell_good_enough():
    assert cheapest(on("a", "p p f", "f f f", 1), on("b", "f f f", "f f f", 1)) == (
        "a",
        "with_skill",
    )
    assert cheapest(on("a", "p p f", "f f f", 1), on("b", "R R R", "f f f", 1)) is None


def test_a_cell_of_unknown_cost_is_not_the_cheapest():
    both = on("dear", "p p p", "f f f", 1), evaluate(*tasks(20, "p p p", "f f f"), target="new")
    assert cheapest(*both) == ("dear", "with_skill")
    assert "at an unknown cost: new with" in across_lines(*across_targets(both))[2]


def test_a_cost_that_is_lower_by_chance_names_no_cheapest():
    dear = on("dear", "p p p", "f f f", 5)
    three = on("a", "p p p", "f f f", 1), on("b", "p p p", "f f f", 1.01), dear
    assert cheapest(*three) is None
    assert across_lines(*across_targets(three))[1].endswith("the cheapest: a with, b with")
    assert cheapest(on("free", "p p p", "f f f", 0), dear) == ("free", "with_skill")


def test_where_nothing_passes_no_set_up_will_do():
    both = on("large", "f f f", "f f f", 1), on("small", "f f f", "f f f", 0.1)
    assert cheapest(*both) is None
    assert "every set-up scores 0" in across_lines(*across_targets(both))[1]


def test_only_like_is_compared_with_like():
    one, two, three = (task(name, "p p p", "f f f") for name in ("one", "two", "three"))
    here = evaluate(one, two, three, target="here")
    there = evaluate(one, marking(two, 0, judge="other"), replace(three, key="new"), target="there")
    broken = evaluate(task("one", "p E p", "f f f"), target="broken")
    [found] = across_targets([here, there, broken, evaluate(one, target="old", version="v0")])
    assert (found.tasks, found.tasks_left_out) == (("one",), ("two", "three"))
    assert (found.targets_left_out, len(found.cells)) == (("broken",), 4)


def test_equal_targets_and_candidates_are_rarely_called_different():
    assert simulation.equal_targets_differ(2, 3, 3, 150) <= 0.05
    assert simulation.called_different(all_at(0.5, 0.5), 3, 100)[0] <= 0.05
    assert simulation.called_different(all_at(0.3, 0.9), 3, 20)[0] >= 0.8
