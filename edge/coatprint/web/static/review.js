import { call, edit, undo } from "./api.js";
import { button, coat, h, note, pause, put, subtitle, title } from "./dom.js";

const SETTLE_SECONDS = 0.3; // A second tap or key this soon was meant for the question before.

const side = (cow) =>
  h("div", { class: "card side" },
    cow.cow ? h("a", { class: "link", href: `#/herd/${cow.cow}` }, title(cow)) : h("strong", {}, "One of her sightings"),
    h("span", { class: "note" }, (cow.cow && subtitle(cow)) || "\u00a0"),
    h("div", { class: "pictures" }, cow.pictures.map((each) => coat(each.picture))));

export async function review(view, signal) {
  const skipped = new Set();
  const key = (question) => JSON.stringify(question.same);
  let keys = {};
  let latest = 0;

  function lock() {
    keys = {};
    for (const each of view.querySelectorAll("button")) each.disabled = true;
  }

  async function load() {
    lock();
    const turn = ++latest;
    const { questions, searching } = await call(`/api/review?limit=${Math.min(100, skipped.size + 1)}`);
    if (turn !== latest || signal.aborted) return;
    const question = questions.find((each) => !skipped.has(key(each)));
    if (!question) {
      put(view, note(searching ? "Looking for questions…" : "Nothing to review. Come back after the next milking."));
      keys = { u: undo };
      if (searching) pause(1).then(load);
      return;
    }
    const once = (act) => () => {
      lock();
      return act().catch((error) => load().then(() => Promise.reject(error)));
    };
    const answers = {
      y: ["The same", once(() => edit(question.same)), "primary"],
      n: ["Different", once(() => edit(question.different)), "primary"],
      s: ["Skip", () => load(skipped.add(key(question)))],
      u: ["Undo", once(undo)],
    };
    const buttons = Object.entries(answers).map(([letter, [label, act, kind]]) =>
      button([label, h("kbd", {}, letter.toUpperCase())], act, { class: kind, disabled: true }));
    put(view, h("div", { class: "narrow" },
      h("h1", {}, "The same cow?"),
      note("If in doubt, skip: a wrong name is worse than none."),
      h("div", { class: "pair" }, question.sides.map(side)),
      h("div", { class: "answers" }, buttons)));
    await pause(SETTLE_SECONDS);
    if (turn !== latest) return;
    for (const each of buttons) each.disabled = false;
    keys = Object.fromEntries(Object.entries(answers).map(([letter, [, act]]) => [letter, act]));
  }

  addEventListener("keydown", (event) => {
    if (!(event.repeat || event.ctrlKey || event.metaKey || event.altKey)) keys[event.key.toLowerCase()]?.();
  }, { signal });
  addEventListener("edited", load, { signal });
  await load();
}
