// Notes and marks. Each is a key of its own in localStorage, so two tabs never undo each other.
// An entry has a `review` or a `mark`. Those of 0.3.0 have no `origin`, and are not signed.

const PREFIX = "skill-evals:";
const stored = JSON.parse(byId("stored").textContent);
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
}

function forget(key) {
  if (recall(key) && !unkept.delete(key)) localStorage.removeItem(PREFIX + key);
}

/** Tells this browser's notes and marks from other reviewers'. */
function reviewer() {
  if (!recall("reviewer")) remember("reviewer", crypto.getRandomValues(new Uint32Array(2)).join("-"));
  return recall("reviewer");
}

/** By key. Also those on earlier trials of these evaluations, which would else be out of reach. */
function entries() {
  let keys = [];
  try {
    keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  } catch {
    // Storage is turned off, and `unkept` has everything.
  }
  const all = new Set([...keys.map((key) => key.slice(PREFIX.length)), ...unkept.keys()]);
  const isOurs = (entry) => (entry?.origin ? stored.origins.includes(entry.origin) : stored.skills.includes(entry?.skill));
  return new Map([...all].map((key) => [key, recall(key)]).filter(([, entry]) => isOurs(entry)));
}

function gathered() {
  const all = [...entries().values()];
  return {
    reviews: all.map((entry) => entry.review).filter((review) => review?.by || review?.feedback.trim()),
    marks: all.map((entry) => entry.mark).filter(Boolean),
    status: "complete",
  };
}

/** Of the store's and this browser's, the latest of each reviewer, and every unsigned note. */
function latest(said) {
  const inOrder = said.toSorted((a, b) => Date.parse(a.at ?? 0) - Date.parse(b.at ?? 0));
  return [...new Map(inOrder.map((one) => [[one.trial, one.check, one.by || one.text].join(), one])).values()];
}

function showSaved() {
  const { reviews, marks } = gathered();
  const written = reviews.filter((review) => review.feedback.trim()).length;
  const counts = `${counted(written, "note")} and ${counted(marks.filter((mark) => mark.right !== null).length, "mark")}`;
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
  listReviewed();
}

/** Every trial that has a note or a mark, imported or not. */
function listReviewed() {
  const own = [...entries()];
  const { reviews, marks } = gathered();
  const isEdited = (note) => !note.by && reviews.some((one) => one.trial === note.trial && one.replaces === note.text);
  const notes = [...stored.notes, ...reviews.map((review) => ({ ...review, text: review.feedback }))];
  const said = [
    ...latest(notes).filter((note) => note.text.trim() && !isEdited(note)),
    ...latest([...stored.marks, ...marks]).filter((mark) => mark.right !== null),
  ];
  const rows = [...new Set(said.map((one) => one.trial))].map((trial) => {
    const here = own.filter(([, entry]) => (entry.review ?? entry.mark).trial === trial);
    const { label, link } = stored.places[trial] ?? here.find(([, entry]) => entry.place)?.[1].place ?? {};
    const name = label ?? `${here[0][1].skill}: ${here[0][1].review?.run_id ?? "a trial"}`;
    const isShown = stored.trials.includes(trial.slice(0, 8));
    const all = said.filter((one) => one.trial === trial);
    const discard = element("button", "Forget in this browser");
    discard.addEventListener("click", () => (here.forEach(([key]) => forget(key)), showSaved()));
    return element(
      "li",
      isShown && link ? having({ href: link }, element("a", name)) : name,
      [true, false].flatMap((right) => tally(all, right, (count) => `${counted(count, "grade")} marked`)),
      [...new Set(all.map((one) => one.text?.trim()))].map((text) => text && element("blockquote.words", text)),
      !isShown && element("p.muted", element("code", `skill-evals show ${trial.slice(0, 8)}`), " prints this earlier trial. ", here.length && discard),
    );
  });
  byId("reviewed").hidden = !rows.length;
  byId("reviewed").firstChild.textContent = `Notes and marks on ${counted(rows.length, "trial")}`;
  byId("reviewed").lastChild.replaceChildren(...rows);
}

function tally(marks, right, words) {
  const count = marks.filter((mark) => mark.right === right).length;
  return count ? [" ", element("span.tag", `${words(count)} ${right ? "right" : "wrong"}`)] : [];
}

function download() {
  const file = new Blob([JSON.stringify(gathered(), null, 2)], { type: "application/json" });
  having({ href: URL.createObjectURL(file), download: "feedback.json" }, element("a")).click();
  for (const line of document.querySelectorAll(".saved")) {
    line.replaceChildren("Now run ", element("code", "skill-evals feedback import feedback.json"));
  }
}

/** This browser's entry `about` a trial: its note, or its mark on a check. */
function slot({ skill, origin }, trial, about) {
  // With the output, since a store that is deleted and filled again has the same ids.
  const oldKey = `${trial.id}:${trial.output.slice(0, 16)}:${about}`;
  const key = `${origin}:${oldKey}`;
  return {
    read: () => recall(key) ?? recall(oldKey) ?? {},
    write(kind, fields) {
      const said = { trial: trial.id, output: trial.output, by: reviewer(), at: new Date().toISOString(), ...fields };
      remember(key, { skill, origin, place: { label: trial.label, link: trial.link }, [kind]: said });
      if (!unkept.has(key)) forget(oldKey);
      showSaved();
    },
  };
}

/** `show` runs now, and whenever another tab may have written. */
function keptFresh(part, show) {
  part.classList.add("fresh");
  part.addEventListener("refresh", show);
  show();
  return part;
}

function refresh() {
  for (const part of document.querySelectorAll(".fresh")) part.dispatchEvent(new Event("refresh"));
  showSaved();
}

function noteBox(found, trial) {
  const own = slot(found, trial, "note");
  const imported = stored.notes.filter((note) => note.trial === trial.id);
  const isOwn = (note) => note.by && note.by === recall("reviewer");
  const box = having({ rows: 2, ariaLabel: `Note, ${ARMS[trial.arm]}` }, element("textarea"));
  const others = element("div");
  box.addEventListener("input", () => {
    const { review } = own.read();
    const replaces = review?.by ? review.replaces : review?.feedback;
    own.write("review", { run_id: trial.run, feedback: box.value, timestamp: new Date().toISOString(), replaces });
  });
  return keptFresh(element("div", others, box), () => {
    const { review } = own.read();
    const text = review?.feedback ?? imported.find(isOwn)?.text ?? "";
    if (box.value !== text) box.value = text;
    const theirs = imported.filter((note) => !isOwn(note) && ![text.trim(), review?.replaces, ""].includes(note.text));
    others.replaceChildren(...theirs.map((note) => element("blockquote.words", note.text)));
  });
}

function markButtons(found, trial, grade) {
  const own = slot(found, trial, grade.check);
  const imported = stored.marks.filter((mark) => mark.trial === trial.id && mark.check === grade.check);
  // A mark that 0.3.0 kept here stays unsigned, so that it can be taken back.
  const signature = () => (own.read().mark ? (own.read().mark.by ?? "") : recall("reviewer"));
  const isOwn = (mark) => (mark.by ?? "") === signature();
  // A mark is about the verdict that the reviewer saw, so it turns if the grade has turned.
  const standing = () =>
    latest([...imported, own.read().mark].filter(Boolean))
      .filter((mark) => mark.right !== null)
      .map((mark) => ({ ...mark, right: mark.right === (mark.passed === grade.passed) }));
  const choices = new Map([
    [true, element("button", "right")],
    [false, element("button", "wrong")],
  ]);
  const remark = element("p.remark.muted");
  const show = () => {
    const [mine, others] = [standing().find(isOwn), standing().filter((mark) => !isOwn(mark))];
    for (const [right, button] of choices) button.ariaPressed = mine?.right === right;
    remark.replaceChildren(
      mine && !grade.judged ? "No judge grades this check, so calibration leaves your mark out. If the check is wrong, edit it." : "",
      ...[true, false].flatMap((right) => tally(others, right, (count) => `${counted(count, "other reviewer")}:`)),
    );
  };
  for (const [choice, button] of choices) {
    button.addEventListener("click", () => {
      const right = standing().find(isOwn)?.right === choice ? null : choice;
      own.write("mark", { check: grade.check, passed: grade.passed, right, by: signature() ?? reviewer() });
      show();
    });
  }
  const group = element("div.marks", element("span.muted", "Grade is"), [...choices.values()]);
  return [keptFresh(having({ role: "group", ariaLabel: `The grade of: ${grade.text}` }, group), show), remark];
}

for (const button of document.querySelectorAll(".save")) button.addEventListener("click", download);
addEventListener("beforeunload", (event) => unkept.size && event.preventDefault());
addEventListener("storage", refresh);
addEventListener("focus", refresh);
showSaved();
