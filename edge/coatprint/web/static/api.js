import { button, h, put } from "./dom.js";

const TOAST_SECONDS = 12;
let hiding;

export async function call(path, method = "GET", body = undefined) {
  // A login in the page's own address must not reach fetch, which refuses it.
  const response = await fetch(location.origin + path, {
    method,
    headers: body && { "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The box does not answer.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export function toast(text, kind, ...actions) {
  const element = put(document.getElementById("toast"), h("span", {}, text), actions);
  element.className = kind;
  element.hidden = false;
  clearTimeout(hiding);
  hiding = setTimeout(() => (element.hidden = true), 1000 * TOAST_SECONDS);
}

/** Make an edit, offer to take it back, and tell the view. */
export async function edit(change) {
  const { done } = await call("/api/edits", "POST", change);
  toast(done, "done", change.action !== "undo" && button("Undo", undo));
  dispatchEvent(new Event("edited"));
}

export const undo = () => edit({ action: "undo" });
