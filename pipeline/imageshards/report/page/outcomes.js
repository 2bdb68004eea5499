// What becomes of each image. acting/outcomes.py does the same for --accept, without the choices by hand.
const SPARING_KINDS = ["copies", "overlap", "placeholder"];

const agreed = (votes) => {
  if (content.labelling === "several") return [...new Set(votes.flat())].sort();
  const counts = new Map();
  for (const vote of votes.map((labels) => JSON.stringify(labels))) counts.set(vote, (counts.get(vote) ?? 0) + 1);
  const [first, second] = [...counts].sort((one, other) => other[1] - one[1]);
  return second?.[1] === first[1] ? [] : JSON.parse(first[0]);
};

// choiceOf(question) is "accept", "dismiss" or nothing. byHand(image) may set dropped, labels and byModel.
const outcomesOf = (choiceOf, byHand, sparesEvaluation) => {
  const outcomes = new Map();
  const of = (number) => outcomes.get(number) ?? outcomes.set(number, {}).get(number);
  const stays = (question, number) =>
    question.settled.includes(number) ||
    (sparesEvaluation && SPARING_KINDS.includes(question.kinds[0]) && images[number].evaluated > 0);

  const onImages = (question) => {
    for (const number of question.images) {
      if (question.label !== null) Object.assign(of(number), { labels: [question.label], byModel: true, lookedAt: true });
      else of(number)[stays(question, number) ? "dropsRepeats" : "dropped"] = true;
    }
  };

  const relabel = (survivor, members) => {
    const [chosen, given, corrected, guessed] = [[], [], [], []];
    for (const number of members) {
      const [{ labellings }, { labels }] = [images[number], of(number)];
      const hasLabel = (own) => own.length > 0;
      if (byHand(images[number]).labels) chosen.push(labels);
      else if (!labels) given.push(...labellings.filter(hasLabel));
      else (labellings.some(hasLabel) ? corrected : guessed).push(...labellings.map(() => labels));
    }
    const votes = [chosen, [...given, ...corrected], guessed].find((some) => some.length);
    if (!votes || byHand(images[survivor]).labels) return;
    const [labels, byPeople] = [agreed(votes), new Set([...chosen, ...given].flat())];
    Object.assign(of(survivor), { labels, byModel: labels.some((label) => !byPeople.has(label)) });
  };

  const onCopies = (question) => {
    const left = question.images.filter((number) => !of(number).dropped);
    const staying = new Set(left.filter((number) => stays(question, number)));
    const isPutBack = (number) => byHand(images[number]).dropped === false;
    if (left.length && !staying.size) {
      const isEvaluated = (number) => images[number].evaluated > 0;
      const voters = question.images.filter((number) => isEvaluated(number) === isEvaluated(left[0]));
      staying.add(left[0]);
      if (content.labelling) relabel(left[0], voters);
    }
    for (const number of left) {
      const kept = staying.has(number) || isPutBack(number);
      Object.assign(of(number), { dropped: !kept, dropsRepeats: kept });
    }
  };

  const isCopies = (question) => question.kinds[0] === "copies";
  const accepted = questions.filter((question) => choiceOf(question) === "accept");
  accepted.filter((question) => !isCopies(question)).forEach(onImages);
  for (const question of questions.filter((question) => choiceOf(question) === "dismiss")) {
    for (const number of question.images) of(number).lookedAt ||= !isCopies(question);
  }
  images.forEach((image, number) => {
    if (Object.keys(byHand(image)).length) Object.assign(of(number), byHand(image), { lookedAt: true });
  });
  accepted.filter(isCopies).forEach(onCopies);
  return outcomes;
};

const relabels = (image, { labels }) => Boolean(labels) && image.labellings.some((own) => !sameLabels(own, labels));

// How many of an image's rows stay.
const rowsLeft = (image, { dropped, dropsRepeats }) =>
  dropped ? 0 : dropsRepeats ? Math.max(1, image.evaluated) : image.rows.length;

// A decision replaces the one before it, and so must repeat what that one still has to say.
const decisionFor = (image, outcome) => {
  const { uri, digest } = image;
  if (outcome.dropped) return { uri, digest, action: "drop", about: "" };
  const earlier = image.earlier ?? { action: "keep", about: "copies" };
  const decision = { ...earlier, uri, digest, about: outcome.lookedAt ? "" : earlier.about };
  decision.dropsRepeats ||= outcome.dropsRepeats;
  const { labels, byModel } = outcome;
  return relabels(image, outcome) ? { ...decision, action: "label", labels, byModel } : decision;
};
