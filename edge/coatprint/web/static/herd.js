import { call, undo } from "./api.js";
import { ago, button, coat, h, note, put, subtitle, title } from "./dom.js";

const PAGE = 60;
const SHOWN = { herd: "All", overdue: "Not seen lately", retired: "Retired" };
const ORDERS = { name: "By name", seen: "Seen last", enrolled: "Newest" };
const NONE = {
  herd: "No cow yet. One is enrolled when she has walked under a camera.",
  overdue: "No cow has been away for longer than is usual for her.",
  retired: "No cow is retired.",
};
const remembered = { search: "", show: "herd", order: "name" };

export const lastSeen = (cow) => (cow.last_seen ? `${cow.camera}, ${ago(cow.last_seen)}` : "not seen yet");

export const flag = (cow) => [
  cow.retired && h("span", { class: "pill" }, "retired"),
  cow.overdue && h("span", { class: "pill fair" }, `usually back in ${Math.round(cow.usual_absence_hours)} h`),
];

export const summary = (cow) => [
  coat(cow.picture),
  h("strong", {}, title(cow)),
  h("span", { class: "note" }, subtitle(cow)),
  h("span", { class: "note" }, lastSeen(cow)),
  flag(cow),
];

/** A grid that is searched on the box. Only the answer to the last search is shown. */
export function cowGrid(card) {
  const [grid, footer] = [h("div", { class: "grid" }), h("div", { class: "row spread" })];
  let latest = 0;

  async function load(path, none, before = []) {
    const turn = ++latest;
    const { cows, total, next } = await call(path);
    if (turn !== latest) return;
    const cards = [...before, ...cows.map(card)];
    put(grid, cards);
    put(footer,
      note(total ? `${cards.length} of ${total}` : none),
      next && button("Show more", () => load(next, none, cards)));
  }

  const search = (query, none) => load(`/api/cows?${new URLSearchParams({ limit: PAGE, ...query })}`, none);
  return { element: [grid, footer], search };
}

export async function herd(view, signal) {
  const grid = cowGrid((cow) => h("a", { class: "card", href: `#/herd/${cow.cow}` }, summary(cow)));
  const lastEdit = h("div", { class: "row" });
  const refresh = () => grid.search(remembered, remembered.search ? "No cow matches." : NONE[remembered.show]);
  const sets = (key) => (event) => refresh((remembered[key] = event.target.value));
  const choice = (key, label, options) =>
    h("select", { "aria-label": label, onchange: sets(key) },
      Object.entries(options).map(([value, text]) => h("option", { value, selected: value === remembered[key] }, text)));

  async function load() {
    const [{ last_edit }] = await Promise.all([call("/api/status"), refresh()]);
    put(lastEdit, last_edit && [note(`Last edit: ${last_edit}`), button("Take it back", undo)]);
  }

  put(view,
    h("div", { class: "row bar" },
      h("input", { type: "search", placeholder: "Name, tag or id", "aria-label": "Search", value: remembered.search, oninput: sets("search") }),
      choice("show", "Show", SHOWN),
      choice("order", "Order", ORDERS),
      h("a", { class: "link", href: "/api/cows.csv" }, "Export")),
    grid.element,
    lastEdit);
  addEventListener("edited", load, { signal });
  await load();
}
