
// Accepting and dismissing findings, and the manifest that results. cleaned.py makes the same bytes.
const review = async (bar) => {
  const bytes = Uint8Array.from(atob(bar.dataset.manifest), (character) => character.charCodeAt(0));
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { header, lines, order, edits: listed } = await new Response(unpacked).json();
  const acceptedKinds = bar.dataset.accepted.split(" ");
  const edits = new Map(
    listed.map(([kind, row, dropped, changes]) => {
      const choice = acceptedKinds.includes(kind) ? "accept" : null;
      return [`${kind}-${row}`, { kind, row, dropped, changes, choice }];
    }),
  );
  const radios = [...document.querySelectorAll(".choice input")];
  const [status, download] = bar.children;
  let unsaved = false;

  const outcome = () => {
    const dropped = new Set();
    const changed = new Map();
    for (const edit of edits.values()) {
      if (edit.choice !== "accept") continue;
      for (const row of edit.dropped) dropped.add(row);
      changed.set(edit.row, { ...changed.get(edit.row), ...edit.changes });
    }
    return { dropped, changed };
  };

  const csv = () => {
    const { dropped, changed } = outcome();
    const kept = order.filter((row) => !dropped.has(row)).map((row) => {
      const [image, split, columns, labels, model_labelled] = lines[row];
      return { image, split, columns, labels, model_labelled, ...changed.get(row) };
    });
    const marked = kept.some((line) => line.model_labelled);
    const mark = (line) => (marked ? `,"${line.model_labelled}"` : "");
    const rows = kept.map((line) => `${line.image}${line.split}${line.columns}${mark(line)}${line.labels}\n`);
    return new Blob([`${header}${marked ? ",model_labelled" : ""},label\n`, rows.join("")], { type: "text/csv" });
  };

  const refresh = () => {
    for (const radio of radios) radio.checked = edits.get(radio.name).choice === radio.value;
    const { dropped, changed } = outcome();
    const relabelled = [...changed].filter(([row, changes]) => "labels" in changes && !dropped.has(row));
    const [kept, gone, others] = [lines.length - dropped.size, dropped.size, relabelled.length].map((count) =>
      count.toLocaleString("en"),
    );
    status.textContent = `Rows: ${kept} kept, ${gone} left out, ${others} relabelled`;
  };

  const choose = (some, choice) => {
    for (const edit of some) edit.choice = choice;
    unsaved = true;
    refresh();
  };

  for (const radio of radios) {
    radio.addEventListener("change", () => choose([edits.get(radio.name)], radio.value));
    radio.addEventListener("keydown", (event) => {
      const choice = { a: "accept", d: "dismiss" }[event.key.toLowerCase()];
      if (!choice || event.ctrlKey || event.metaKey || event.altKey) return;
      choose([edits.get(radio.name)], choice);
      const next = radios.slice(radios.indexOf(radio)).find((other) => other.name !== radio.name);
      next?.closest("details")?.setAttribute("open", "");
      next?.focus();
    });
  }
  for (const button of document.querySelectorAll(".all button")) {
    const some = [...edits.values()].filter((edit) => edit.kind === button.dataset.kind);
    button.addEventListener("click", () => choose(some, button.value));
  }
  download.addEventListener("click", () => {
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(csv()), download: "cleaned.csv" }).click();
    unsaved = false;
  });
  addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
  refresh();
  bar.hidden = false;
};

const bar = document.getElementById("bar");
if (bar) review(bar);
