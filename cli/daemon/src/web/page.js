// @ts-check
// The server refuses every navigation, since that carries no token. This asks again with the token,
// and shows the answer in place. Every page is rendered on the server.
"use strict";

const TOKEN = "racewit-token";
const REFRESH_MILLISECONDS = 5000;

/** @type {(url: string, options?: RequestInit) => Promise<Response>} */
const ask = (url, options = {}) =>
  fetch(url, { ...options, headers: { ...options.headers, Authorization: `Bearer ${localStorage.getItem(TOKEN)}` } });

/** @type {(id: string) => HTMLElement} */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(message: string) => void} */
function tell(message) {
  element("alert").textContent = message;
  element("alert").hidden = !message;
}

/** @type {(response: Response) => Promise<Response>} */
async function checked(response) {
  if (response.ok) return response;
  const text = await response.text();
  throw new Error(response.headers.get("Content-Type") === "application/json" ? JSON.parse(text).error : text);
}

/** @type {() => Promise<Document>} */
async function currentPage() {
  const response = await ask(location.href);
  const isPage = response.headers.get("Content-Type")?.startsWith("text/html");
  return new DOMParser().parseFromString(await (isPage ? response : await checked(response)).text(), "text/html");
}

/** @type {() => Promise<void>} */
async function show() {
  const page = await currentPage();
  document.title = page.title;
  document.body.replaceWith(page.body);
}

/** @type {() => Promise<void>} */
async function open() {
  if (location.hash.startsWith("#token=")) {
    localStorage.setItem(TOKEN, decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", location.pathname + location.search);
  }
  try {
    if (localStorage.getItem(TOKEN)) await show();
    if (location.hash) element(location.hash.slice(1))?.scrollIntoView();
  } finally {
    element("unlock")?.removeAttribute("hidden");
  }
}

/** @type {() => Promise<void>} */
async function refresh() {
  const parts = document.querySelectorAll("[data-live]");
  if (document.hidden || !parts.length) return;
  const page = await currentPage();
  document.title = page.title;
  for (const part of parts) {
    const fresh = page.getElementById(part.id);
    const isInUse = part.contains(document.activeElement) || getSelection()?.containsNode(part, true);
    if (fresh && !isInUse && !fresh.isEqualNode(part)) part.replaceWith(fresh);
  }
  tell("");
}

/** @type {(form: HTMLFormElement) => Promise<void>} */
async function send(form) {
  const fields = Object.fromEntries(new FormData(form));
  if (form.id === "unlock") {
    localStorage.setItem(TOKEN, String(fields.token).trim());
    form.reset();
    return open();
  }
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(fields) };
  await checked(await ask(String(form.dataset.post), options));
  await show();
}

/** @type {(button: HTMLElement) => Promise<void>} */
async function download(button) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await checked(await ask(String(button.dataset.url)))).blob());
  link.download = String(button.dataset.name);
  link.click();
  URL.revokeObjectURL(link.href);
}

/** @type {(button: HTMLElement) => Promise<void>} */
async function copy(button) {
  const text = /** @type {HTMLTextAreaElement} */ (element("bug"));
  try {
    await navigator.clipboard.writeText(text.value);
    button.textContent = "Copied";
  } catch {
    // Only a page on loopback or HTTPS has the clipboard.
    text.closest("details")?.setAttribute("open", "");
    text.focus();
    text.select();
  }
}

/** @type {(work: Promise<void>) => void} */
const attempt = (work) =>
  void work.catch((error) => tell(error instanceof TypeError ? "The daemon does not answer." : error.message));

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.id === "filters") return;
  event.preventDefault();
  attempt(send(form));
});
document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement && target.form?.id === "filters") target.form.requestSubmit();
});
document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.url) attempt(download(target));
  if (target === element("copy")) attempt(copy(element("copy")));
});
addEventListener("hashchange", () => location.hash.startsWith("#token=") && attempt(open()));
setInterval(() => attempt(refresh()), REFRESH_MILLISECONDS);
attempt(open());
