import { call, toast } from "./api.js";
import { camera, cameras } from "./cameras.js";
import { cow } from "./cow.js";
import { h, note, put, repeat } from "./dom.js";
import { herd } from "./herd.js";
import { quality } from "./quality.js";
import { review } from "./review.js";

// Each view fills an element, and is given a signal for when it is left.
const VIEWS = { cameras: [cameras, camera], herd: [herd, cow], review: [review], quality: [quality] };
let leaving = new AbortController();

async function route() {
  leaving.abort();
  leaving = new AbortController();
  const [, name, detail] = location.hash.split("/");
  const section = Object.hasOwn(VIEWS, name) ? name : "cameras";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  const view = h("div");
  put(document.querySelector("main"), view);
  try {
    await VIEWS[section].at(detail ? -1 : 0)(view, leaving.signal, detail);
  } catch (error) {
    put(view, note(error.message));
  }
}

function troubles(box) {
  return [
    !box.clock_ok && "The box's clock is not set.",
    box.storage.state === "low" && "The disk is nearly full, so pictures and old events are given up.",
    box.storage.state === "failing" && `The disk takes no writes: ${box.storage.detail}`,
    box.refusal && `The broker refuses ${box.refusal}`,
    box.damaged.length > 0 && `A damaged database was set aside in ${box.damaged.join(", ")}.`,
  ];
}

async function watchBox() {
  let problems = [];
  try {
    const { box } = await call("/api/status");
    put(document.getElementById("box"), box?.box);
    if (box) problems = troubles(box);
  } catch (error) {
    problems = [error.message];
  }
  put(document.getElementById("alerts"), problems.map((text) => text && h("p", {}, text)));
}

addEventListener("hashchange", route);
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  toast(event.reason.message, "error");
});
route();
repeat(new AbortController().signal, 10, watchBox);
