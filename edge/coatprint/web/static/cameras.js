import { call, toast } from "./api.js";
import { button, h, note, put, repeat, svg } from "./dom.js";

const PICTURE_SECONDS = 0.2;
const STATUS_SECONDS = 2;
const TONES = { healthy: "good", idle: "good", overloaded: "fair", too_dark: "fair", connecting: "fair" };

const listCameras = () => call("/api/cameras").then((answer) => answer.cameras);

/** A live picture, with a layer to draw on whose units are shares of its width and height. */
function screen(camera, signal) {
  const image = h("img", { alt: `Camera ${camera.camera}`, draggable: "false" });
  const layer = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  const element = h("div", { class: "screen blank" }, image, layer);
  let isVisible = false;
  const observer = new IntersectionObserver((entries) => (isVisible = entries.at(-1).isIntersecting));
  observer.observe(element);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    URL.revokeObjectURL(image.src);
  });
  repeat(signal, PICTURE_SECONDS, async () => {
    if (!isVisible) return;
    const width = Math.min(1280, Math.max(320, Math.round(element.clientWidth * devicePixelRatio)));
    const response = await fetch(`${location.origin}${camera.picture}?width=${width}`).catch(() => null);
    const picture = response?.ok && (await response.blob().catch(() => null));
    element.classList.toggle("blank", !picture);
    if (!picture) return;
    URL.revokeObjectURL(image.src);
    image.src = URL.createObjectURL(picture);
  });
  return { element, image, layer };
}

const outline = (corners) => corners && svg("polygon", { class: "region", points: corners.join(" ") });

function health(camera) {
  const stream = camera.online && camera.codec && `${camera.codec}, ${camera.fps ?? "?"} frames a second`;
  return [
    h("span", { class: `pill ${TONES[camera.state] ?? "bad"}` }, camera.state.replaceAll("_", " ")),
    h("span", { class: "note" }, camera.detail || stream),
  ];
}

export async function cameras(view, signal) {
  const cards = new Map();
  for (const camera of await listCameras()) {
    const { element, layer } = screen(camera, signal);
    const status = h("div", { class: "row" });
    const heading = h("div", { class: "row spread" }, h("h2", {}, camera.camera), h("span", { class: "link" }, "Set up"));
    const card = h("a", { class: "card", href: `#/cameras/${camera.camera}` }, element, heading, status);
    cards.set(camera.camera, { card, status, layer });
  }
  if (cards.size === 0) return put(view, note("Cameras show on the page that `coatprint run` serves."));
  put(view, h("div", { class: "grid wide" }, [...cards.values()].map((each) => each.card)));
  repeat(signal, STATUS_SECONDS, async () => {
    for (const camera of await listCameras().catch(() => [])) {
      const card = cards.get(camera.camera);
      if (card) put(card.status, health(camera));
      if (card) put(card.layer, outline(camera.region));
    }
  });
}

export async function camera(view, signal, name) {
  const mine = (all) => all.find((each) => each.camera === name);
  let camera = mine(await listCameras());
  if (!camera) return put(view, note("No such camera is running."));
  let drawing = null;
  let points = [];
  const { element, image, layer } = screen(camera, signal);
  const still = h("canvas", { hidden: true });
  const [status, controls] = [h("div", { class: "row" }), h("div", { class: "controls" })];
  image.after(still);

  function lengths() {
    const aspect = element.clientHeight / element.clientWidth;
    const ends = [points.slice(0, 2), points.slice(2)].filter((pair) => pair.length === 2);
    return ends.map(([[x, y], [u, v]]) => Number(Math.hypot(u - x, (v - y) * aspect).toFixed(3)));
  }

  function begin(what) {
    [drawing, points] = [what, []];
    // Cows walk on, so a torso is measured on a still.
    still.hidden = what !== "torso_length" || !image.naturalWidth;
    if (!still.hidden) {
      Object.assign(still, { width: image.naturalWidth, height: image.naturalHeight });
      still.getContext("2d").drawImage(image, 0, 0);
    }
    show();
  }

  async function save(changes) {
    camera = await call(`/api/cameras/${name}`, "PATCH", changes);
    toast("Saved. It holds from now on.", "done");
    begin(null);
  }

  function tools(hint, isReady, value) {
    return [
      h("p", {}, hint),
      h("div", { class: "row" },
        button("Save", () => save({ [drawing]: value }), { class: "primary", disabled: !isReady }),
        button("Back a point", () => show(points.pop()), { disabled: points.length === 0 }),
        button("Cancel", () => begin(null))),
    ];
  }

  function setting(key, label, value, action, isLocked) {
    return h("div", { class: "row spread" },
      h("p", {}, h("strong", {}, label), " ", value),
      h("div", { class: "row" },
        camera.drawn.includes(key) && button("Reset", () => save({ [key]: null }), { "aria-label": `Reset ${label}` }),
        button(action, () => begin(key), { disabled: isLocked })));
  }

  function show() {
    element.classList.toggle("drawing", drawing !== null);
    const line = (ends, kind) => svg("polyline", { class: kind, points: ends.join(" ") });
    const dots = points.map((point) => line([point, point], "dot"));
    if (drawing === "region") {
      put(layer, outline(points), dots);
      put(controls, tools("Tap the corners of the area in which cows count, in order.", points.length > 2, points));
    } else if (drawing) {
      const found = lengths();
      const hint = found.length
        ? `${found.join(" and ")} of the picture's width. Under a tilted camera, mark a near cow and a far one.`
        : "Tap a cow's tail head, and then her shoulders.";
      put(layer, line(points.slice(0, 2), "ruler"), line(points.slice(2), "ruler"), dots);
      put(controls, tools(hint, found.length > 0, [found[0], found.at(-1)]));
    } else {
      const length = [...new Set(camera.torso_length)].join(" to ");
      const source = camera.torso_length_is_flag ? ", set by --torso-length" : "";
      put(layer, outline(camera.region));
      put(controls,
        setting("region", "Region", camera.region ? `${camera.region.length} corners` : "the whole picture", "Draw region"),
        setting("torso_length", "Torso", `${length} of the picture's width${source}`, "Measure torso", source !== ""));
    }
  }

  layer.addEventListener("click", (event) => {
    if (!drawing || points.length >= (drawing === "region" ? 100 : 4)) return;
    const box = layer.getBoundingClientRect();
    const share = (pixels, whole) => Number(Math.min(1, Math.max(0, pixels / whole)).toFixed(3));
    points.push([share(event.clientX - box.left, box.width), share(event.clientY - box.top, box.height)]);
    show();
  });
  put(view, h("div", { class: "narrow" }, h("h1", {}, name), status, element, controls));
  show();
  repeat(signal, STATUS_SECONDS, async () => put(status, health(mine(await listCameras().catch(() => [])) ?? camera)));
}
