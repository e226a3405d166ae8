// Opens the trials that the address names: #CASE/REPEAT/ARM/CHECK/TRIALS. CHECK may be empty.

const viewer = byId("viewer");
const viewerBody = byId("viewer-body");
let repeatLinks = [];

async function unpack(holder) {
  const bytes = Uint8Array.from(atob(holder.textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function follow() {
  const address = location.hash;
  const [anchor, number, arm, check = "", stamp = ""] = address.slice(1).split("/");
  enlarged.close();
  if (!number || !anchor.startsWith("at")) return viewer.close();
  const holder = byId(`data-${anchor}`);
  const found = holder && (await unpack(holder));
  if (address !== location.hash) return;
  const shown = found?.repeats.find((one) => one.number === Number(number)) ?? found?.repeats[0];
  repeatLinks = (found?.repeats ?? []).map((one) => {
    const signs = one.trials.flatMap((trial) => [" ", sign(trial.outcome)]);
    const href = `#${[anchor, one.number, arm, check, one.stamp].join("/")}`;
    return having({ href, ariaCurrent: one === shown ? "true" : null }, element("a", `Repeat ${one.number}`, signs));
  });
  byId("viewer-place").textContent = found ? `${found.skill} on ${found.target}` : "";
  byId("viewer-title").textContent = found?.id ?? "Not in this report";
  byId("viewer-repeats").replaceChildren(...repeatLinks);
  byId("viewer-arms").replaceChildren();
  viewerBody.replaceChildren(...(stamp === shown?.stamp ? [] : [notice(stamp, shown)]));
  if (!viewer.open) viewer.showModal();
  // So that PageDown scrolls the trials.
  viewerBody.focus();
  viewerBody.scrollTop = 0;
  repeatLinks.find((link) => link.ariaCurrent)?.scrollIntoView({ block: "nearest" });
  if (shown) showTrials(found, shown, arm, stamp === shown.stamp ? check : "");
}

/** For an address from another report. */
function notice(stamp, shown) {
  const gone = stamp.split("+").filter((one) => /^[0-9a-f]{8}/.test(one) && !shown?.stamp.includes(one));
  const commands = gone.flatMap((one, index) => [index ? " and " : " To see what it named: ", element("code", `skill-evals show ${one.slice(0, 8)}`)]);
  const words = shown ? "The trials below may not be those that it was sent for." : "This report does not have its case.";
  return element("p.warning", `This address is from another report. ${words}`, commands);
}

function showTrials(found, { trials, pairs }, arm, check) {
  const wanted = found.trigger === null ? "" : `: the skill should ${found.trigger ? "" : "not "}load`;
  const columns = trials.map((trial) => trialColumn(found, trial, pathsOf(trials), check));
  linkFiles(columns);
  viewerBody.append(element("p.eyebrow", `Prompt${wanted}`), element("p.words", found.prompt), ...pairs.map(pairRow), element("div.arms", columns));
  // Above the columns stay their names or, on a narrow screen, buttons that show one at a time.
  const buttons = trials.map((trial) => element("button", ARMS[trial.arm], " ", sign(trial.outcome)));
  const choose = (chosen) => {
    columns.forEach((column, index) => column.classList.toggle("shown", index === chosen));
    buttons.forEach((button, index) => (button.ariaPressed = index === chosen));
  };
  buttons.forEach((button, index) => button.addEventListener("click", () => keepingPlace(() => choose(index))));
  if (trials.length > 1) byId("viewer-arms").append(...buttons, ...trials.map((trial) => element("p.eyebrow", ARMS[trial.arm])));
  choose(Math.max(0, trials.findIndex((trial) => trial.arm === arm)));
  viewerBody.querySelector(".shown .chosen")?.scrollIntoView({ block: "nearest" });
}

/** After `change`, the other arm's part is where the topmost whole part was. */
function keepingPlace(change) {
  const tops = () => [...viewerBody.querySelector(".shown").children].map((one) => one.getBoundingClientRect().top);
  const [before, box] = [tops(), viewerBody.getBoundingClientRect()];
  const next = before.findIndex((top) => top >= box.top - 1 && top < box.bottom);
  const row = next < 0 ? before.findLastIndex((top) => top < box.top) : next;
  change();
  if (row >= 0) viewerBody.scrollTop += tops()[row] - Math.max(before[row], box.top);
}

/** Changing the repeat adds nothing to the history, so Back always returns to the overview. */
byId("viewer-repeats").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  location.replace(link.href);
});

viewer.addEventListener("keydown", (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const modified = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
  if (!move || modified || event.target.matches("textarea")) return;
  repeatLinks[repeatLinks.findIndex((link) => link.ariaCurrent) + move]?.click();
});

function leave() {
  history.replaceState(null, "", location.href.split("#")[0]);
  viewer.close();
}

viewer.addEventListener("cancel", leave);
byId("viewer-close").addEventListener("click", leave);
addEventListener("hashchange", follow);
follow();
