// One trial, as a column of the viewer.

const ARMS = { with_skill: "With the skill", without_skill: "Without the skill" };
const OUTCOMES = { pass: "passed", fail: "failed", error: "no result", missing: "not run", refused: "refused", done: "done" };

/** Both arms get a row for each of `paths`, so that their parts line up. */
function trialColumn(found, trial, paths, chosenCheck) {
  const grades = trial.grades.map((grade) => gradeRow(found, trial, grade, chosenCheck));
  const unlisted = [...(trial.folders ?? []), ...(trial.more_files ? [`${counted(trial.more_files, "more file")} left out.`] : [])];
  const column = element(
    "article.card.trial",
    trialHeader(trial),
    part("Grades", grades.length && element("ul.grades", grades)),
    part("Answer", trial.answer && element("p.words", trial.answer)),
    part("Files", (paths.length || unlisted.length) && unlisted.map((line) => element("p.muted", line))),
    paths.map((path) => fileView(trial, path)),
    part("Timeline", trial.steps?.length && element("ol.timeline", trial.steps.map(stepRow))),
    part("Your note", trial.id && noteBox(found, trial)),
  );
  column.style.gridRow = `span ${column.children.length}`;
  return column;
}

function part(title, content) {
  return content ? element("section", element("h4", title), content) : element("div");
}

function trialHeader(trial) {
  const { outcome, summary } = trial;
  return element(
    "header",
    element("h3", ARMS[trial.arm], element(`span.badge.${outcome}`, `${SIGNS[outcome]} ${outcome === "refused" && trial.open ? "open" : OUTCOMES[outcome]}`)),
    element("p.muted", trial.facts.join(" · ")),
    trial.id && element("p.muted", element("code", `skill-evals show ${trial.id.slice(0, 8)}`)),
    trial.warnings.map((warning) => element("p.warning", warning)),
    trial.gone && element("p.warning", `Some of this trial's output is gone. ${trial.gone}`),
    summary && element("p.opinion", element("span.tag", `summary by ${summary[1]}`), " ", summary[0]),
  );
}

function gradeRow(found, trial, grade, chosenCheck) {
  const decided = grade.passed !== null;
  const remarks = grade.remarks.flatMap((remark) => [" ", element("span.tag", remark)]);
  return element(
    chosenCheck && grade.check.startsWith(chosenCheck) ? "li.grade.chosen" : "li.grade",
    sign(decided ? (grade.passed ? "pass" : "fail") : "error"),
    element("p", grade.text, remarks),
    element("p.words.muted", grade.evidence),
    decided && markButtons(found, trial, grade),
  );
}

function pairRow({ other, outcome, text, evidence, judge, theirs }) {
  const [tone, words] = { win: ["pass", "▲ won"], tie: ["unknown", "= tied"], loss: ["fail", "▼ lost"], open: ["error", "⊘ open"], missing: ["missing", "· not judged"] }[outcome];
  return element(
    "section.card.preferred",
    element("p", element("b", text), " ", element(`span.badge.${tone}`, `${words} against the ${other}`), judge && [" ", element("span.tag", `judged by ${judge}`)]),
    element("p.words.muted", evidence),
    theirs && element("p.muted", "The baseline's trial: ", element("code", `skill-evals show ${theirs.slice(0, 8)}`)),
  );
}

function stepRow(step) {
  const lines = counted(step.output.trimEnd().split("\n").length, "line");
  const output = element("details", element("summary", `Output, ${lines}`), element("pre", step.output));
  return element(
    `li.step.${step.kind}`,
    element("b", step.label),
    step.failure && [" ", element("span.tag.fail", step.failure)],
    step.text && element(step.kind === "tool" ? "pre" : "p.words", step.text),
    step.output && having({ open: step.output.length < 240 }, output),
  );
}
