import { call } from "./api.js";
import { h, note, put, when } from "./dom.js";

const percent = (part, whole) => `${Math.floor((100 * part) / whole)}%`;

function named(counts) {
  const days = [...new Set(counts.map((each) => each.day))].reverse();
  const cameras = [...new Set(counts.map((each) => each.camera))].sort();
  const byPlace = new Map(counts.map((each) => [`${each.day} ${each.camera}`, each]));
  const cell = (count) =>
    h("td", {}, count && [
      h("strong", {}, percent(count.named, count.sightings)),
      h("span", { class: "note" }, ` of ${count.sightings}`),
      h("progress", { value: count.named, max: count.sightings }),
    ]);
  return h("div", { class: "scroll" }, h("table", {},
    h("tr", {}, ["Day", ...cameras].map((text) => h("th", {}, text))),
    days.map((day) => h("tr", {}, h("th", {}, day), cameras.map((camera) => cell(byPlace.get(`${day} ${camera}`)))))));
}

function agreement({ same, other, unknown }) {
  const reads = same + other + unknown;
  if (reads === 0) return note("No bound ear tag has been read yet.");
  const figure = (count, text) =>
    h("div", { class: "card" }, h("strong", { class: "figure" }, percent(count, reads)), h("span", { class: "note" }, text));
  return [
    h("div", { class: "grid" }, figure(same, "the tag's cow"), figure(other, "another cow"), figure(unknown, "no name")),
    note(`What the cameras alone said at the last ${reads} reads. A reader that picks up the neighbour also counts as another cow.`),
  ];
}

export async function quality(view) {
  const [{ days, tag_checks, models }, { box }] = await Promise.all([call("/api/quality"), call("/api/status")]);
  const fact = (label, text) => h("tr", {}, h("th", {}, label), h("td", {}, text));
  const model = ({ origin, installed, sha256 }) => `${origin}${installed ? `, ${when(installed)}` : ""} (${sha256.slice(0, 8)})`;
  put(view,
    h("h2", {}, "Sightings with a name"),
    days.length ? named(days) : note("No sighting yet."),
    h("h2", {}, "Agreement with ear tags"),
    agreement(tag_checks),
    h("h2", {}, "In use"),
    h("table", {},
      fact("Detector", model(models.detector)),
      fact("Embedder", model(models.embedder)),
      box && [fact("Device", box.device), fact("Decoder", box.decoder), fact("Release", box.release)]));
}
