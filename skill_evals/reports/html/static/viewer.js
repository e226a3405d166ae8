// Opens the trials that the address names: #CASE/REPEAT/ARM, or #CASE/REPEAT/ARM/CHECK.

const viewer = byId("viewer");
let repeatLinks = [];

async function unpack(holder) {
  const bytes = Uint8Array.from(atob(holder.textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function follow() {
  const address = location.hash;
  const [anchor, repeat, arm, check] = address.slice(1).split("/");
  const holder = repeat && anchor.startsWith("at") && byId(`data-${anchor}`);
  if (!holder) return viewer.close();
  const found = await unpack(holder);
  if (address !== location.hash) return;
  const repeats = [...new Set(found.trials.map((trial) => trial.repeat))];
  const shown = repeats.includes(Number(repeat)) ? Number(repeat) : repeats[0];
  const trialsOf = (number) => found.trials.filter((trial) => trial.repeat === number);
  repeatLinks = repeats.map((number) => {
    const signs = trialsOf(number).flatMap((trial) => [" ", sign(trial.outcome)]);
    const href = `#${[anchor, number, arm, ...(check ? [check] : [])].join("/")}`;
    const link = having({ href }, element("a", `Repeat ${number}`, signs));
    link.ariaCurrent = number === shown ? "true" : null;
    return link;
  });
  const wanted = found.trigger === null ? "" : `: the skill should ${found.trigger ? "" : "not "}load`;
  const columns = trialsOf(shown).map((trial) => trialColumn(found.skill, trial, check));
  byId("viewer-place").textContent = `${found.skill} on ${found.target}`;
  byId("viewer-title").textContent = found.id;
  byId("viewer-repeats").replaceChildren(...repeatLinks);
  byId("viewer-body").replaceChildren(
    element("p.eyebrow", `Prompt${wanted}`),
    element("p.words", found.prompt),
    element("div.arms", columns),
  );
  const focused = viewer.open ? repeatLinks.find((link) => link.ariaCurrent) : byId("viewer-body");
  if (!viewer.open) viewer.showModal();
  focused.focus();
  byId("viewer-body").scrollTop = 0;
  // On a narrow screen the arms are one above the other.
  const column = arm === "without_skill" ? columns.at(-1) : columns[0];
  if (column.offsetTop > columns[0].offsetTop) column.scrollIntoView();
  column.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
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
