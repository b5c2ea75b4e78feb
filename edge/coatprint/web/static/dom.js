// Elements are built from nodes and never from markup, so a cow's name is always text.

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return put(element, children);
}

export function put(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (label, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, label);

export const note = (...children) => h("p", { class: "note" }, children);

export const title = (cow) => cow.name ?? cow.tag ?? cow.cow;

export const subtitle = (cow) => (cow.name ? (cow.tag ?? cow.cow) : cow.tag && cow.cow);

export const coat = (url) =>
  url ? h("img", { class: "coat", src: url, alt: "Her coat", loading: "lazy" }) : h("span", { class: "coat" });

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function ago(time) {
  const minutes = (Date.now() - new Date(time)) / 60_000;
  if (minutes < -1) return when(time);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${Math.round(minutes)} min ago`;
  return minutes < 48 * 60 ? `${Math.round(minutes / 60)} h ago` : `${Math.round(minutes / 1440)} days ago`;
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

/** Call `work` again and again until the view is left, but not while the page is hidden. */
export async function repeat(signal, seconds, work) {
  while (!signal.aborted) {
    const rest = pause(seconds);
    if (!document.hidden) await work();
    await rest;
  }
}
