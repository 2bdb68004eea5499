// The findings, a page at a time.
const MEMBERS_AT_ONCE = 12;
const labelText = (labels) => labels.join(", ") || "no label";

const outcomeText = (image, outcome) => {
  if (outcome.dropped) return "Left out";
  const rows = rowsLeft(image, outcome) < image.rows.length ? `, ${rowsLeft(image, outcome)} of ${image.rows.length} rows` : "";
  if (!relabels(image, outcome)) return `Kept${rows}`;
  if (!outcome.labels.length) return `Kept with no label${rows}`;
  return `Kept as ${labelText(outcome.labels)}${outcome.byModel ? " (model-labelled)" : ""}${rows}`;
};

const figure = ({ uri, size, link }, source, labels, facts, ...more) => {
  const picture = source ? element("img", { src: source, alt: "" }) : element("span", { className: "aside" }, "no picture");
  const frame = button(picture, () => enlarge(source, `${labels} · ${uri}`, link), { className: "frame", ariaLabel: `Enlarge ${uri}` });
  const caption = element(
    "figcaption",
    {},
    element("b", {}, labels),
    element("span", { className: "aside" }, [...facts, size?.join("×")].filter(Boolean).join(" · ")),
    element("span", { className: "uri", title: uri }, element("bdi", { dir: "ltr" }, uri)),
    ...more,
  );
  return element("figure", { className: "card" }, frame, caption);
};

// Each part that shows the state has a `show` function, which is called after every change.
const showing = (node, show) => {
  node.classList.add("live");
  Object.assign(node, { show }).show();
  return node;
};
review.listeners.push(() => document.querySelectorAll(".live").forEach((node) => node.show()));

const card = (number) => {
  const image = images[number];
  const outcome = () => review.outcomes.get(number) ?? {};
  const result = element("span", { className: "outcome" });
  const toggle = button("", () => review.change(() => review.setByHand(image, { dropped: !outcome().dropped })));
  const tools = element("span", { className: "tools" }, content.labelling && button("Label…", () => pickLabel(number)), toggle);
  const labels = [...new Set(image.labellings.map(labelText))].join(" / ");
  const facts = [[...new Set(image.splits)].join(", "), image.rows.length > 1 && `${image.rows.length} rows`];
  const made = figure(image, content.pictures[image.rows[0]], labels, facts, result, tools);
  return showing(made, () => {
    result.textContent = outcomeText(image, outcome());
    toggle.textContent = outcome().dropped ? "Put back" : "Leave out";
    made.classList.toggle("dropped", Boolean(outcome().dropped));
    made.classList.toggle("relabelled", relabels(image, outcome()));
  });
};

const theirCard = (row) => {
  const other = content.others[row];
  return figure(other, other.picture, labelText(other.labels), ["the other data set", other.split]);
};

const members = (question) => {
  const waiting = [...question.images.map((n) => () => card(n)), ...question.others.map((row) => () => theirCard(row))];
  const pair = element("div", { className: "pair" });
  const more = button("", () => add(8 * MEMBERS_AT_ONCE), { className: "more" });
  const add = (count) => {
    pair.append(...waiting.splice(0, count).map((make) => make()));
    Object.assign(more, { hidden: !waiting.length, textContent: `Show more: ${counted(waiting.length)} left` });
  };
  add(MEMBERS_AT_ONCE);
  return [pair, more];
};

const choice = (question, advance) => {
  const action = question.label === null ? `Leave out for ${question.kinds[0]}` : `Label as ${question.label}`;
  const ariaLabel = `${action}: ${images[question.images[0]].uri}`;
  const radios = ["accept", "dismiss"].map((value) =>
    element("input", { type: "radio", name: question.key, value, onclick: () => review.choose(question, value) }),
  );
  const labels = radios.map((radio) => element("label", { className: radio.value }, radio, radio.value === "accept" ? "Accept" : "Dismiss"));
  const group = element("div", { className: "choice", role: "radiogroup", ariaLabel }, ...labels);
  group.onkeydown = (event) => {
    const value = { a: "accept", d: "dismiss" }[event.key.toLowerCase()];
    if (!value || event.ctrlKey || event.metaKey || event.altKey) return;
    review.choose(question, value);
    advance(group.closest(".finding"));
  };
  return showing(group, () => radios.forEach((radio) => (radio.checked = review.choiceOf(question) === radio.value)));
};

const finding = (question, isGroup, advance) => {
  if (isGroup) {
    const tags = question.tags.map((tag) => element("span", { className: "tag problem" }, tag));
    const note = question.note && element("span", { className: "tag note" }, question.note);
    const heading = element("p", {}, ...tags, note);
    return element("article", { className: "finding group" }, heading, ...members(question), choice(question, advance));
  }
  const proposal = question.label !== null && element("b", {}, `→ ${question.label} `);
  const note = [question.note, question.kinds[0] === "doubts" && "less likely", ...question.kinds.slice(1).map((kind) => `also ${kind.replace("_", " ")}`)];
  const why = element("p", { className: "why" }, proposal, note.filter(Boolean).join(", "));
  return element("article", { className: "finding" }, card(question.images[0]), why, choice(question, advance));
};

const listing = (box) => {
  const [kinds, isGroup] = [box.dataset.kinds.split(" "), box.dataset.layout === "groups"];
  const all = questions.filter((question) => kinds.includes(question.kinds[0]));
  const size = isGroup ? 12 : 24;
  let [shown, page] = [all, 0];

  const wordsOf = (question) => {
    const own = question.images.flatMap((n) => [images[n].uri, ...images[n].labellings.flat(), ...images[n].splits]);
    return (question.words ??= [...own, question.label, question.note, ...question.tags].join("\n").toLowerCase());
  };
  const search = element("input", { type: "search", placeholder: "Filter by name, label or split", ariaLabel: "Filter" });
  const states = { "": "All", open: "Not decided", accept: "Accepted", dismiss: "Dismissed" };
  const state = element("select", { ariaLabel: "Show" }, ...Object.entries(states).map(([value, text]) => element("option", { value }, text)));
  const sure = () => shown.filter((question) => question.kinds[0] !== "doubts");
  const acceptAll = button("", () => review.chooseAll(sure(), "accept"));
  const dismissAll = button("", () => review.chooseAll(shown, "dismiss"));
  const grid = element("div", { className: box.dataset.layout });
  const place = element("span", { className: "aside" });
  const [previous, next] = [button("Previous", () => draw(page - 1, true)), button("Next", () => draw(page + 1, true))];
  const pager = element("div", { className: "pager" }, previous, place, next);

  const advance = (from) => {
    if (!from.nextElementSibling && next.disabled) return;
    if (!from.nextElementSibling) draw(page + 1, true);
    (from.isConnected ? from.nextElementSibling : grid.firstElementChild).querySelector(".choice input").focus();
  };
  const draw = (number, scrolls) => {
    page = number;
    const [first, last] = [page * size, Math.min(shown.length, (page + 1) * size)];
    grid.replaceChildren(...shown.slice(first, last).map((question) => finding(question, isGroup, advance)));
    place.textContent = shown.length ? `${counted(first + 1)} to ${counted(last)} of ${counted(shown.length)}` : "No finding matches.";
    [previous.disabled, next.disabled] = [page === 0, last >= shown.length];
    pager.hidden = shown.length > 0 && shown.length <= size;
    acceptAll.textContent = `Accept all ${counted(sure().length)}${sure().length < shown.length ? " likely" : ""}`;
    acceptAll.disabled = !sure().length;
    dismissAll.textContent = `Dismiss all ${counted(shown.length)}`;
    if (scrolls) box.scrollIntoView();
  };
  search.oninput = state.onchange = () => {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const isInState = (question) => !state.value || state.value === (review.choiceOf(question) ?? "open");
    shown = all.filter((question) => isInState(question) && words.every((word) => wordsOf(question).includes(word)));
    draw(0);
  };

  const filters = all.length > 6 ? [search, state] : [];
  box.append(element("div", { className: "all", hidden: all.length < 2 }, ...filters, acceptAll, dismissAll), grid, pager);
  if (all.length) draw(0);
};

review.recall();
document.querySelectorAll(".listing").forEach(listing);
for (const picture of document.querySelectorAll("img[data-row]")) {
  picture.src = content.pictures[picture.dataset.row];
  const frame = picture.closest("button");
  if (frame) frame.onclick = () => enlarge(picture.src, frame.nextElementSibling.innerText);
}
