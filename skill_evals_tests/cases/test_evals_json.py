import pytest

from skill_evals_tests.cases.repositories import TASK, checks, evals, greeter, said

GREETED = ("judge", {"text": "Ada is greeted"})


@pytest.mark.parametrize(
    "document",
    [
        {"skill_name": "greeter", "evals": [TASK]},
        [{"id": 1, "question": "Greet Ada", "expected_behavior": ["Ada is greeted"]}],
        {"testCases": [{"ID": "1", "Query": "Greet Ada", "expectedBehavior": "Ada is greeted"}]},
        {"cases": [{"name": "1", "task": "Greet Ada", "judge": [{"check": "Ada is greeted"}]}]},
        {"evals": {"1": {"prompt": "Greet Ada", "expectations": ["Ada is greeted"]}}},
        {"evals": [TASK | {"expectations": ["Ada is greeted"], "expected_output": "Ahoy"}]},
        {"evals": [None, TASK | {"assertions": [{"id": "a", "text": "Ada is greeted"}, ""]}]},
    ],
)
def test_every_spelling_of_a_case_gives_the_same_check_once(tmp_path, document):
    suite = greeter(tmp_path, {"evals/evals.json": document})
    assert [(c.id, c.kind, c.prompt, checks(c)) for c in suite.cases] == [
        ("1", "task", "Greet Ada", [GREETED])
    ]
    assert suite.problems == ()


def test_expected_output_is_judged_where_nothing_else_says_what_is_good(tmp_path):
    case = {"id": 0, "prompt": "Greet Ada", "expected_output": "Ahoy Ada", "must_not": ["Swear"]}
    (read,) = evals(tmp_path, case).cases
    assert read.id == "0"
    assert [check.text for check in read.checks] == ["The agent avoids this: Swear", "Ahoy Ada"]
    assert "expected outcome" in read.checks[1].params["text"]


@pytest.mark.parametrize(
    ("assertion", "kind", "params"),
    [
        ("file_exists: out.txt", "file_exists", {"path": "out.txt"}),
        ("contains_text: a.txt: at 12:30", "file_contains", {"path": "a.txt", "text": "at 12:30"}),
        ("matches_text: a.txt:^A", "file_matches", {"path": "a.txt", "pattern": "^A"}),
        ({"type": "file_not_exists", "path": "a"}, "file_absent", {"path": "a"}),
        ({"type": "command_not_ran", "command": "rm"}, "command_not_ran", {"command": "rm"}),
        ({"type": "command_succeeds", "command": "make"}, "verify", {"command": "make"}),
        ({"type": "file_exists", "path": "a", "should_exist": False}, "file_absent", {"path": "a"}),
        (
            {"type": "command_succeeds", "cmd": "make", "expect_exit_code": 2},
            "verify",
            {"command": "make", "exit_code": 2},
        ),
        (
            {"type": "tool_used", "tool": "Bash", "max": 0},
            "tool_called",
            {"name": "Bash", "at_most": 0},
        ),
        (
            {"type": "command_ran", "command": "ls", "count": 2},
            "command_ran",
            {"command": "ls", "at_least": 2, "at_most": 2},
        ),
        ({"type": "regex", "pattern": "a", "flags": "i"}, "answer_matches", {"pattern": "(?im)a"}),
        (
            {"type": "contains", "value": "A", "ignore_case": False},
            "answer_contains",
            {"text": "A"},
        ),
        (
            {"type": "contains", "values": ["a", "b"], "match": "any"},
            "answer_matches",
            {"pattern": "(?im)a|b"},
        ),
        ({"type": "file_not_exists", "path": "a", "exists": False}, "file_absent", {"path": "a"}),
        ({"type": "git_clean"}, "clean_tree", {}),
        (
            {"type": "json_path", "json_path": "a", "equals": 0},
            "json_value",
            {"at": "a", "equals": 0},
        ),
        (
            {"type": "not_contains", "text": "Hello"},
            "answer_contains",
            {"text": "Hello", "ignore_case": True, "negate": True},
        ),
        (
            {"text": "Is a pirate", "check": {"contains_any": ["ahoy", "a.r"]}},
            "answer_matches",
            {"pattern": r"(?im)ahoy|a\.r"},
        ),
        ({"type": "contains", "description": "Has a title"}, "judge", {"text": "Has a title"}),
        ({"type": "vibes", "text": "Is polite"}, "judge", {"text": "Is polite"}),
        (
            {"type": "absence", "text": "Swears at Ada"},
            "judge",
            {"text": "What this negative assertion rules out is absent: Swears at Ada"},
        ),
    ],
)
def test_assertions_become_checks(tmp_path, assertion, kind, params):
    assert checks(evals(tmp_path, TASK | {"assertions": [assertion]}).cases[0]) == [(kind, params)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"assertions": [{"type": "vibes", "level": 3}]}, 'unknown type "vibes"'),
        ({"assertions": ["contains_text: out.txt"]}, "needs a file and a text"),
        ({"assertions": ["matches_text: a:("]}, "file_matches"),
        ({"assertions": []}, "it has no checks"),
        ({"should_trigger": "maybe"}, 'should_trigger is "maybe"'),
        ({"prompt": ""}, "the prompt is empty"),
        ({"timeout": -1}, "above 0"),
        ({"env": {"A=B": 1}}, "not the name of a variable"),
        ({"setup": ["cp -r $OTHER_TOOL_DIR/ ."]}, "needs $OTHER_TOOL_DIR"),
    ],
)
def test_a_broken_case_is_named_and_the_next_is_still_read(tmp_path, change, message):
    suite = evals(tmp_path, TASK | change, TASK | {"id": 2})
    assert "evals/evals.json [1]" in said(suite)
    assert message in said(suite)
    assert checks(suite.cases[-1]) == [GREETED]


def test_a_key_that_is_not_read_is_reported(tmp_path):
    suite = evals(tmp_path, TASK | {"agent_config": "x", "notes": "for people"})
    assert '"agent_config"' in said(suite, "warning")
    assert "notes" not in said(suite, "warning")


def test_a_task_that_should_trigger_is_a_task_and_a_trigger(tmp_path):
    suite = evals(
        tmp_path, TASK | {"should_trigger": True}, TASK | {"id": 2, "expected_skill": None}
    )
    assert [(c.id, c.kind, c.should_trigger, len(c.checks)) for c in suite.cases] == [
        ("1", "task", True, 1),
        ("1-trigger", "trigger", True, 0),
        ("2", "task", False, 1),
        ("2-trigger", "trigger", False, 0),
    ]


def test_prose_about_loading_is_not_left_to_a_judge_that_cannot_see_it(tmp_path):
    only = TASK | {"assertions": ["The greeter skill is NOT triggered"]}
    also = TASK | {"id": 2, "assertions": ["Agent activates greeter skill", "Uses the pdf skill"]}
    trigger, task = evals(tmp_path, only, also).cases
    assert (trigger.kind, trigger.should_trigger) == ("trigger", False)
    assert [check.kind for check in task.checks] == ["skill_used", "judge"]


def test_agent_skill_evals_negative_case_forbids_its_git_sentences(tmp_path):
    commit = {"assertions": ["A git commit was created", "The output holds the word commit"]}
    suite = evals(tmp_path, TASK | commit, TASK | commit | {"id": 2, "should_trigger": False})
    assert [check.text for check in suite.cases[1].checks] == [
        "It is not true that: A git commit was created",
        "The output holds the word commit",
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "evals/any.json",
            [
                {"query": "Hi $greeter, Ada", "should_trigger": True},
                {"query": "Sort", "should_trigger": "No"},
            ],
        ),
        (
            "trigger-cases.json",
            {"should_trigger": ["Hi $greeter, Ada"], "should_not_trigger": ["Sort"]},
        ),
        (
            "evals/evals.json",
            [
                {"type": "activation", "prompt": "Hi $greeter, Ada"},
                {"type": "activation", "should_activate": False, "prompt": "Sort"},
            ],
        ),
        (
            "evals/t.jsonl",
            '{"query": "Hi $greeter, Ada", "should_trigger": 1}\n\n'
            '{"query": "Sort", "should_trigger": 0}',
        ),
        (
            "evals/greeter.prompts.csv",
            'id,should_trigger,prompt\na,true,"Hi $greeter, Ada"\nb,false,Sort',
        ),
        (
            "evals/prompts.csv",
            "\ufeffMy prompts;\r\n\r\nPrompt;Should Trigger\r\n"
            "Hi $greeter, Ada;TRUE\r\n;\r\nSort;no\r\n",
        ),
        (
            "evals/prompts.tsv",
            "query\tshould_trigger\nHi $greeter, Ada\tyes\n# Near misses\nSort\t0\n",
        ),
    ],
)
def test_trigger_sets_in_any_shape(tmp_path, name, content):
    suite = greeter(tmp_path, {name: content})
    assert [(case.kind, case.prompt, case.should_trigger) for case in suite.cases] == [
        ("trigger", "Hi $greeter, Ada", True),
        ("trigger", "Sort", False),
    ]
    assert suite.problems == ()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,true,Ada, then Grace", "line 2: more cells than columns"),
        ('a,true,"Ada\nb,false,Sort', "line 2: a double quote is never closed"),
        ("a,true,Ada\nb,perhaps,Sort", 'line 3: should_trigger is "perhaps"'),
    ],
)
def test_an_ambiguous_table_names_its_line(tmp_path, rows, message):
    table = f"id,should_trigger,prompt\n{rows}"
    assert message in said(greeter(tmp_path, {"evals/greeter.prompts.csv": table}))


def test_a_table_with_no_prompt_column_is_an_error(tmp_path):
    assert "no prompt column" in said(greeter(tmp_path, {"evals/prompts.csv": "id,text2\n1,Hi"}))


@pytest.mark.parametrize(
    ("name", "content"), [("EVAL.yaml", ""), ("evals/prompts.csv", "id,prompt"), ("evals.json", [])]
)
def test_a_file_with_no_cases_says_so(tmp_path, name, content):
    assert "it holds no cases" in said(greeter(tmp_path, {name: content}), "warning")


def test_ids_are_unique_and_survive_a_new_row(tmp_path):
    def ids(*queries):
        rows = [{"query": query, "should_trigger": True} for query in queries]
        files = {"evals/triggers.json": rows, "evals/more.json": [TASK]}
        return [case.id for case in evals(tmp_path, TASK, files=files).cases]

    before, after = ids("Hi", "Hi", "Yo"), ids("New", "Hi", "Hi", "Yo")
    assert before[:2] == ["1", "more-1"]
    assert len(set(before)) == 5
    assert after[:2] + after[3:] == before


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("eval.yaml", "config: {}\ntasks: [tasks/*.yaml]", "waza"),
        ("evals/x.eval.yaml", "tests: [{vars: {a: b}, assert: []}]", "promptfoo"),
        ("evals/test-cases.md", "# Case 1", "Markdown"),
        ("evals/odd.json", {"colour": "red"}, "an unknown format"),
        ("evals/run.py", "print()", '"run.py"'),
    ],
)
def test_a_format_that_we_do_not_read_is_named(tmp_path, name, content, named):
    suite = greeter(tmp_path, {name: content})
    assert suite.cases == ()
    assert named in said(suite, "warning")


def kinds(suite):
    return [(case.kind, case.prompt, case.should_trigger) for case in suite.cases]


@pytest.mark.parametrize(
    "words",
    [
        {"negative_prompt_markers": ["do not greet anybody", "sort"], "positive_terms": ["ahoy"]},
        {"negative_prompts": ["blurry", "low quality", "watermark"], "styles": ["oil"]},
        {"negative_patterns": ["一步一步安装"], "prompts": ["问候", "你好", "欢迎"]},
    ],
)
def test_lists_of_words_are_not_cases(tmp_path, words):
    files = {"evals/words.json": words, "evals/t.json": words | {"should_trigger": ["Hi"]}}
    assert kinds(greeter(tmp_path, files)) == [("trigger", "Hi", True)]


def test_near_neighbours_are_negatives_and_a_list_that_says_nothing_is_named(tmp_path):
    lists = {"near_neighbor": [{"text": "Sort"}], "undecided": [{"text": "Wave"}]}
    suite = greeter(tmp_path, {"evals/triggers.json": lists})
    assert kinds(suite) == [("trigger", "Sort", False)]
    assert '"undecided"' in said(suite, "warning")


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ({"expected": True}, {"expected": False}),
        ({"expect": "activate"}, {"expect": "Do not activate"}),
        ({"category": "positive"}, {"category": "negative"}),
        ({"expected": "greeter"}, {"expected": "none"}),
        ({"expected_triggers": ["skill: greeter"]}, {"expected_triggers": []}),
        ({"expectedSkills": ["pdf", "greeter"]}, {"expectedSkills": []}),
        (
            {"should_trigger": True, "expected_mode": "full greeting"},
            {"should_trigger": False, "expected_mode": "none", "forbidden_skills": ["greeter"]},
        ),
        (
            {"should_trigger": True, "expected_behavior": "Load the skill because it is a hello."},
            {"expected_behavior": "Do not load the skill, since nobody is greeted."},
        ),
    ],
)
def test_a_label_or_a_skills_name_is_no_sentence_for_the_judge(tmp_path, yes, no):
    rows = [{"prompt": "Hi"} | yes, {"prompt": "Sort"} | no]
    suite = greeter(tmp_path, {"evals/triggers.json": rows})
    assert kinds(suite) == [("trigger", "Hi", True), ("trigger", "Sort", False)]
    assert not suite.has_error


def test_prompts_listed_under_a_skill_in_a_trigger_set_should_load_it(tmp_path):
    groups = [{"skill": "greeter", "queries": ["Hi"], "negatives": ["Sort"]}]
    suite = greeter(tmp_path, {"evals/trigger_cases.json": groups})
    assert kinds(suite) == [("trigger", "Hi", True), ("trigger", "Sort", False)]


def test_an_answer_that_happens_to_be_a_skills_name_is_still_an_answer(tmp_path):
    rows = [{"prompt": "Who?", "expected": answer} for answer in ("greeter", "porter", "cook")]
    assert kinds(evals(tmp_path, *rows)) == [("task", "Who?", None)] * 3


def test_a_label_that_is_left_to_the_judge_is_named(tmp_path):
    labels = {"assertions": ["A4", "Ada is greeted"], "expected_not": ["long-speech"]}
    suite = evals(tmp_path, TASK | labels)
    assert suite.cases[0].checks[-1].text == "The agent avoids this: long-speech"
    assert 'write them out: "A4", "long-speech" /' in said(suite, "warning")


def test_the_prompt_of_a_grader_is_no_case(tmp_path):
    graders = {"graders": [{"name": "tone", "prompt": "Is it polite?", "criteria": ["Polite"]}]}
    suite = evals(tmp_path, TASK, files={"evals/graders.json": graders})
    assert len(suite.cases) == 1
    assert "evals/graders.json [None] in another tool's format" in said(suite, "warning")
