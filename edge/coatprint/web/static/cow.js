import { call, edit } from "./api.js";
import { button, coat, h, note, put, svg, title, when } from "./dom.js";
import { cowGrid, flag, lastSeen, summary } from "./herd.js";

const DAYS = 14;
const LISTED = 24;

function field(cow, key, label) {
  const input = h("input", { value: cow[key], maxlength: 64, "aria-label": label, disabled: cow.retired });
  function onsubmit(event) {
    event.preventDefault();
    return edit({ action: key, cow: cow.cow, [key]: input.value.trim() || null });
  }
  return h("form", { class: "row bar", onsubmit },
    h("span", { class: "label" }, label), input, h("button", { "aria-label": `Save ${label}`, disabled: cow.retired }, "Save"));
}

/** A row for each day up to her last, with a mark at the time of each sighting. */
function timeline(sightings) {
  const midnight = (time) => new Date(time).setHours(0, 0, 0, 0);
  const daysBack = (time) => Math.round((midnight(sightings[0].end) - midnight(time)) / 86_400_000);
  const days = Math.min(DAYS, daysBack(sightings.at(-1).end) + 1);
  const x = (hours) => `${(100 * hours) / 24}%`;
  const rows = Array.from({ length: days }, (_, back) => {
    const day = new Date(sightings[0].end);
    day.setDate(day.getDate() - back);
    const marks = sightings.filter((each) => daysBack(each.end) === back).map((each) => {
      const time = new Date(each.end);
      return svg("circle", { cx: x(time.getHours() + time.getMinutes() / 60), cy: "50%", r: 5 },
        svg("title", {}, `${each.camera}, ${when(each.end)}`));
    });
    return [h("span", {}, day.toLocaleDateString([], { month: "short", day: "numeric" })), svg("svg", { class: "day" }, marks)];
  });
  const hours = [0, 6, 12, 18].map((hour) => svg("text", { x: x(hour), y: 14 }, `${hour}:00`));
  return h("div", { class: "timeline" }, rows, h("span"), svg("svg", {}, hours));
}

function merging(cow) {
  const choose = (other) =>
    other.cow !== cow.cow &&
    button(summary(other), () => {
      dialog.close();
      return edit({ action: "merge", cow: cow.cow, other: other.cow });
    }, { class: "card" });
  const grid = cowGrid(choose);
  const search = (text) => grid.search({ search: text, limit: 24 }, "No cow matches.");
  const dialog = h("dialog", {},
    h("div", { class: "row spread" }, h("h2", {}, `Which is ${title(cow)} too?`), button("Cancel", () => dialog.close())),
    h("div", { class: "row bar" },
      coat(cow.picture),
      h("input", { type: "search", placeholder: "Name, tag or id", "aria-label": "The other id", oninput: (event) => search(event.target.value) })),
    grid.element);
  return [button("Merge…", () => search("", dialog.showModal())), dialog];
}

export async function cow(view, signal, id) {
  async function load() {
    const cow = await call(`/api/cows/${id}`);
    const { sightings } = await call(`/api/sightings?cow=${cow.cow}&limit=500`);
    const chosen = () => [...new Set([...view.querySelectorAll("input:checked")].map((box) => box.value))];
    const split = button("Split off the chosen", () => edit({ action: "split", cow: cow.cow, tracks: chosen() }), { disabled: true });
    const pick = (track, picture, ...words) =>
      h("label", { class: "card pick" },
        coat(picture),
        h("input", { type: "checkbox", value: track, onchange: () => (split.disabled = chosen().length === 0) }),
        words.map((text) => h("span", { class: "note" }, text)));
    const list = h("div", { class: "grid" });
    const more = h("div");

    async function listFrom(path) {
      const page = await call(path);
      list.append(...page.sightings.map((each) => pick(each.track, each.picture, each.camera, when(each.end))));
      put(more, page.next && button("Show more", () => listFrom(page.next)));
    }

    await listFrom(`/api/sightings?cow=${cow.cow}&limit=${LISTED}`);
    put(view,
      h("div", { class: "row" }, h("h1", {}, title(cow)), flag(cow)),
      note([cow.cow, ...cow.aliases].join(" = "), ` · enrolled ${when(cow.enrolled)} · ${lastSeen(cow)}`),
      h("div", { class: "columns" }, field(cow, "name", "Name"), field(cow, "tag", "Ear tag")),
      !cow.retired && h("div", { class: "row" }, merging(cow), split, button("Retire", () => edit({ action: "retire", cow: cow.cow }))),
      h("h2", {}, "Her pictures"),
      note("She is matched against these. Choose any that show another cow, and split them off."),
      h("div", { class: "grid" },
        cow.gallery.map((each) => pick(each.track, each.picture, each.camera ?? "a photo", each.time && when(each.time)))),
      h("h2", {}, "Sightings"),
      sightings.length ? [timeline(sightings), list, more] : note("None yet."));
  }

  addEventListener("edited", load, { signal });
  await load();
}
