// Notes and marks. Each is a key of its own in localStorage, so two tabs never undo each other.

const PREFIX = "skill-evals:";
const stored = JSON.parse(byId("stored").textContent);
const storedNotes = stored.feedback.notes ?? {};
const storedMarks = stored.feedback.marks ?? [];
// What the browser refused to keep.
const unkept = new Map();

function recall(key) {
  try {
    return unkept.get(key) ?? JSON.parse(localStorage.getItem(PREFIX + key));
  } catch {
    return null;
  }
}

function remember(key, entry) {
  try {
    localStorage.setItem(PREFIX + key, JSON.stringify(entry));
    unkept.delete(key);
  } catch {
    unkept.set(key, entry);
  }
  showSaved();
}

/** Also those on trials of earlier reports of these skills, which would else be out of reach. */
function entries() {
  let keys = [];
  try {
    keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  } catch {
    // Storage is turned off, and `unkept` has everything.
  }
  const all = new Set([...keys.map((key) => key.slice(PREFIX.length)), ...unkept.keys()]);
  return [...all].map(recall).filter((entry) => stored.skills.includes(entry?.skill));
}

function gathered() {
  const all = entries();
  return {
    reviews: all.map((entry) => entry.review).filter((review) => review?.feedback.trim()),
    marks: all.map((entry) => entry.mark).filter(Boolean),
    status: "complete",
  };
}

function showSaved() {
  const { reviews, marks } = gathered();
  const standing = marks.filter((mark) => mark.right !== null).length;
  const counts = `${counted(reviews.length, "note")} and ${counted(standing, "mark")}`;
  let words = "Notes and marks on trials are kept in this browser.";
  if (unkept.size) words = `This browser cannot keep your ${counts}. Save them before you leave.`;
  else if (reviews.length || marks.length) words = `${counts} kept in this browser.`;
  for (const line of document.querySelectorAll(".saved")) {
    line.textContent = words;
    line.classList.toggle("warning", unkept.size > 0);
  }
  for (const button of document.querySelectorAll(".save")) {
    button.disabled = !reviews.length && !marks.length;
  }
}

function download() {
  const file = new Blob([JSON.stringify(gathered(), null, 2)], { type: "application/json" });
  having({ href: URL.createObjectURL(file), download: "feedback.json" }, element("a")).click();
  for (const line of document.querySelectorAll(".saved")) {
    line.replaceChildren("Now run ", element("code", "skill-evals feedback import feedback.json"));
  }
}

/** With the output, since a store that is deleted and filled again has the same ids. */
const keyOf = (trial, about) => `${trial.id}:${trial.output.slice(0, 16)}:${about}`;
const naming = (trial) => ({ trial: trial.id, output: trial.output });

function noteBox(skill, trial) {
  const key = keyOf(trial, "note");
  const value = recall(key)?.review.feedback ?? "";
  const box = having({ value, rows: 2, ariaLabel: `Note, ${ARMS[trial.arm]}` }, element("textarea"));
  box.addEventListener("input", () => {
    const timestamp = new Date().toISOString();
    const review = { run_id: trial.run, feedback: box.value, timestamp, ...naming(trial) };
    remember(key, { skill, review });
  });
  const own = value.split(/\n\s*\n/).map((part) => part.trim());
  const others = (storedNotes[trial.id] ?? "").split("\n\n").filter((p) => p && !own.includes(p));
  return [...others.map((part) => element("blockquote.words", part)), box];
}

/** A mark is about the verdict that the reviewer saw, so it turns if the grade has turned. */
function isMarkedRight(trial, grade) {
  const imported = storedMarks.find((m) => m.trial === trial.id && m.check === grade.check);
  const [mark] = [recall(keyOf(trial, grade.check))?.mark, imported]
    .filter(Boolean)
    .sort((a, b) => Date.parse(b.at) - Date.parse(a.at));
  return mark && mark.right !== null ? mark.right === (mark.passed === grade.passed) : null;
}

function markButtons(skill, trial, grade) {
  const choices = new Map([
    [true, element("button", "right")],
    [false, element("button", "wrong")],
  ]);
  const show = () => {
    for (const [right, button] of choices) button.ariaPressed = isMarkedRight(trial, grade) === right;
  };
  for (const [choice, button] of choices) {
    button.addEventListener("click", () => {
      const right = isMarkedRight(trial, grade) === choice ? null : choice;
      const at = new Date().toISOString();
      const mark = { ...naming(trial), check: grade.check, passed: grade.passed, right, at };
      remember(keyOf(trial, grade.check), { skill, mark });
      show();
    });
  }
  show();
  const group = element("div.marks", element("span.muted", "Grade is"), [...choices.values()]);
  return having({ role: "group", ariaLabel: `The grade of: ${grade.text}` }, group);
}

for (const button of document.querySelectorAll(".save")) button.addEventListener("click", download);
addEventListener("beforeunload", (event) => unkept.size && event.preventDefault());
showSaved();
