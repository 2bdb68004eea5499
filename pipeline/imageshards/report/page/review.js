// A person's choices: kept in the browser, undone, downloaded and loaded again.
const STORE = `imageshards ${content.prefix}`;
const keyOfImage = (image) => `${image.digest} ${image.uri}`;
for (const question of questions) {
  // Keys that a later report on the same images has too.
  question.key = `${question.kinds[0]} ${question.images.length} ${keyOfImage(images[question.images[0]])}`;
  question.isPreset = question.kinds.some((kind) => content.accept.includes(kind));
}

const remembered = () => {
  try {
    return localStorage.getItem(STORE);
  } catch {
    return null;
  }
};

const review = {
  // `carried` are the decisions of a loaded file that are about images which this page does not show.
  state: { choices: {}, hand: {}, carried: [], evaluation: content.accept.includes("evaluation") },
  history: [],
  outcomes: new Map(),
  listeners: [],
  atRisk: false, // the browser could not store the last change, and it has not been downloaded

  choiceOf: (question) => review.state.choices[question.key] ?? (question.isPreset ? "accept" : undefined),
  byHand: (image) => review.state.hand[keyOfImage(image)] ?? {},

  recall() {
    Object.assign(this.state, JSON.parse(remembered() ?? "{}"));
    this.refresh();
  },

  workOut() {
    this.outcomes = outcomesOf(this.choiceOf, this.byHand, !this.state.evaluation);
  },

  refresh() {
    this.workOut();
    for (const listener of this.listeners) listener();
  },

  store() {
    try {
      localStorage.setItem(STORE, JSON.stringify(this.state));
      this.atRisk = false;
    } catch {
      this.atRisk = true;
    }
    this.refresh();
  },

  change(edit) {
    this.history = [...this.history.slice(-199), this.state];
    this.state = { ...this.state, choices: { ...this.state.choices }, hand: { ...this.state.hand } };
    edit(this.state);
    this.store();
  },

  undo() {
    this.state = this.history.pop() ?? this.state;
    this.store();
  },

  // A field that is undefined takes that choice back.
  setByHand(image, fields) {
    const entries = Object.entries({ ...this.byHand(image), ...fields }).filter(([, value]) => value !== undefined);
    this.state.hand[keyOfImage(image)] = Object.fromEntries(entries);
  },

  // The later of two answers to one question counts, whether it came by hand or by the finding's buttons.
  choose(question, choice) {
    this.change((state) => {
      state.choices[question.key] = choice;
      const answered = question.label === null ? { dropped: undefined } : { labels: undefined, byModel: undefined };
      if (question.images.length === 1) this.setByHand(images[question.images[0]], answered);
    });
  },

  chooseAll(some, choice) {
    this.change((state) => {
      for (const question of some) {
        if (choice === "dismiss" || this.choiceOf(question) !== "dismiss") state.choices[question.key] = choice;
      }
    });
  },

  file() {
    const decisions = [...this.outcomes].map(([number, outcome]) => decisionFor(images[number], outcome));
    const decided = new Set(decisions.map(keyOfImage));
    return fileOf([...decisions, ...this.state.carried.filter((one) => !decided.has(keyOfImage(one)))]);
  },

  // Answers the questions as the file does, and sets by hand what that leaves different.
  load(decisions) {
    const numbers = new Map(images.map((image, number) => [image.uri.trim(), number]));
    const [given, carried] = [new Map(), []];
    for (const one of decisions) {
      const image = images[numbers.get(one.uri)];
      if (image && (!one.digest || one.digest === image.digest)) given.set(numbers.get(one.uri), one);
      else carried.push(one);
    }
    this.change((state) => {
      const loaded = new Set(carried.map(keyOfImage));
      state.carried = [...state.carried.filter((one) => !loaded.has(keyOfImage(one))), ...carried];
      for (const number of given.keys()) delete state.hand[keyOfImage(images[number])];
      for (const question of questions) {
        const lines = question.images.map((number) => given.get(number)).filter(Boolean);
        if (lines.length) state.choices[question.key] = answerIn(question, lines);
      }
      // An image that is set by hand can change which of its copies stays.
      let differing;
      do {
        this.workOut();
        differing = [...given].filter(([number, one]) => this.conform(number, one));
      } while (differing.length);
    });
  },

  conform(number, wanted) {
    const [image, outcome] = [images[number], this.outcomes.get(number) ?? {}];
    const [now, hand] = [decisionFor(image, outcome), this.byHand(image)];
    const labels = wanted.action === "label" ? wanted.labels : image.labellings[0];
    const hasOtherLabels =
      wanted.action === "label"
        ? now.action !== "label" || !sameLabels(now.labels, labels) || Boolean(now.byModel) !== wanted.byModel
        : wanted.action === "keep" && relabels(image, outcome);
    const isOtherwise = Boolean(outcome.dropped) !== (wanted.action === "drop") || !this.outcomes.has(number);
    if (isOtherwise && hand.dropped === undefined) this.setByHand(image, { dropped: wanted.action === "drop" });
    else if (hasOtherLabels && !hand.labels) this.setByHand(image, { labels, byModel: wanted.byModel });
    else return false;
    return true;
  },
};

const answerIn = (question, lines) => {
  const [line] = lines;
  if (question.label !== null) {
    if (line.action === "label" && line.byModel && sameLabels(line.labels, [question.label])) return "accept";
    return line.action === "drop" || line.about ? undefined : "dismiss";
  }
  if (SPARING_KINDS.includes(question.kinds[0])) {
    const drops = lines.some((one) => one.action === "drop") && question.kinds[0] !== "copies";
    return drops || lines.some((one) => one.dropsRepeats) || lines.every((one) => one.action === "drop") ? "accept" : "dismiss";
  }
  if (line.action === "drop") return question.isPreset || !isACopy.has(question.images[0]) ? "accept" : undefined;
  return line.about ? undefined : "dismiss";
};
const isACopy = new Set(questions.filter((one) => one.kinds[0] === "copies").flatMap((one) => one.images));

{
  const bar = document.getElementById("bar");
  const [status, undo, load, chooser, download] = bar.children;
  const evaluation = document.getElementById("evaluation");

  review.listeners.push(() => {
    let [gone, relabelled] = [0, 0];
    for (const [number, outcome] of review.outcomes) {
      const left = rowsLeft(images[number], outcome);
      gone += images[number].rows.length - left;
      if (relabels(images[number], outcome)) relabelled += left;
    }
    const kept = content.records - gone;
    status.textContent = `Records: ${counted(kept)} kept, ${counted(gone)} left out, ${counted(relabelled)} relabelled`;
    if (review.atRisk) status.append(". This browser cannot remember that: download it.");
    undo.disabled = !review.history.length;
    if (evaluation) evaluation.checked = review.state.evaluation;
  });

  evaluation?.addEventListener("change", () => review.change((state) => (state.evaluation = evaluation.checked)));
  undo.onclick = () => review.undo();
  load.onclick = () => chooser.click();
  chooser.onchange = async () => {
    const [file] = chooser.files;
    try {
      review.load(decisionsIn(await file.text()));
      status.prepend(`Loaded ${file.name}. `);
    } catch (error) {
      status.textContent = `${file.name} was not loaded: ${error.message}.`;
    }
    chooser.value = "";
  };
  download.onclick = () => {
    const href = URL.createObjectURL(new Blob([review.file()], { type: "text/csv" }));
    element("a", { href, download: `edits-${content.name}.csv` }).click();
    review.atRisk = false;
  };
  addEventListener("beforeunload", (event) => review.atRisk && event.preventDefault());
  addEventListener("storage", (event) => event.key === STORE && review.recall()); // from another tab
  bar.hidden = !questions.length;
}
