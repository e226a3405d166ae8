// The scripts are joined into one module. Text only ever enters the page as text nodes.

const SIGNS = { pass: "✓", fail: "✗", error: "!", missing: "·", refused: "⊘", done: "○" };

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** `name` is a tag and its classes, such as "p.muted". Empty children are skipped. */
function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.flat().filter(Boolean));
  return made;
}

function having(properties, made) {
  return Object.assign(made, properties);
}

function sign(outcome) {
  const words = { pass: "passed", fail: "failed", error: "unknown", missing: "not run", refused: "refused or open", done: "done" }[outcome];
  return having({ role: "img", ariaLabel: words }, element(`i.${outcome}`, SIGNS[outcome]));
}
