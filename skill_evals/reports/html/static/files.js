// The files of a repeat's trials. A document or a page is only ever shown as pictures and text.

const enlarged = byId("enlarged");

/** Those that both arms made come first. */
function pathsOf(trials) {
  const each = trials.map((trial) => (trial.files ?? []).map((file) => file.path));
  const isShared = (path) => each.every((paths) => paths.includes(path));
  return [...new Set(each.flat())].sort((a, b) => isShared(b) - isShared(a));
}

function fileView(trial, path) {
  const file = trial.files?.find((one) => one.path === path);
  const why = trial.files && !trial.more_files ? "not made or changed in this arm" : "not shown";
  if (!file) return element("p.file.muted", element("code", path), ` ${why}`);
  const size = file.bytes === undefined ? "" : `, ${counted(file.bytes, "byte")}`;
  const text = file.text && element("pre", file.text);
  return element(
    "details.file",
    element("summary", element("code", path), ` ${file.change}${size}`),
    file.images && element("div.pages", file.images.map((_, page) => picture(trial, file, page))),
    file.caption && element("p.muted", file.caption),
    text && file.images ? element("details", element("summary", "As text"), text) : text,
    file.remark && element("p.muted", file.remark),
  );
}

/** The files of one name open and close together. The first, and pictures, start open. */
function linkFiles(columns) {
  const each = columns.map((column) => [...column.querySelectorAll(".file")]);
  each[0].forEach((_, row) => {
    const twins = each.map((files) => files[row]);
    const show = (open) => twins.forEach((twin) => (twin.open = open));
    show(row < 2 || twins.some((twin) => twin.querySelector("img")));
    for (const twin of twins) twin.addEventListener("toggle", () => show(twin.open));
  });
}

function picture(trial, { path, images }, page) {
  const [mediaType, blob] = images[page];
  const src = `data:${mediaType};base64,${byId(`data-image-${blob}`).textContent}`;
  const alt = images.length > 1 ? `${path}, page ${page + 1}` : path;
  const image = having({ src, alt }, element("img"));
  const button = having({ title: "Enlarge" }, element("button", image));
  image.addEventListener("error", () => button.replaceWith(element("p.muted", "Not a readable image.")));
  button.addEventListener("click", () => {
    byId("enlarged-arm").textContent = ARMS[trial.arm];
    byId("enlarged-title").textContent = alt;
    byId("enlarged-body").replaceChildren(image.cloneNode());
    enlarged.showModal();
    byId("enlarged-body").focus();
  });
  return button;
}

byId("enlarged-close").addEventListener("click", () => enlarged.close());
