// The form of a verdict: its drafts, and what follows when its answer is lost.

const RETRY_MS = 2000;
const drafts = new Map(); // For each item's address, the fields that were changed.

document.addEventListener("input", ({ target }) => {
  const item = target.form?.dataset.item;
  if (item) drafts.set(item, { ...drafts.get(item), [target.name]: target.value });
});

document.addEventListener("htmx:load", ({ target }) => {
  const form = target.closest("form[data-item]") ?? target.querySelector("form[data-item]");
  for (const [name, value] of Object.entries(drafts.get(form?.dataset.item) ?? {})) {
    const field = form.elements[name];
    if (!field) continue;
    field.value = value;
    // Approve must never send an edit that is out of sight.
    if (value) field.closest?.("details")?.setAttribute("open", "");
  }
});

document.addEventListener("htmx:afterRequest", ({ target, detail }) => {
  const { item } = target.dataset;
  if (!item || detail.requestConfig.verb !== "post") return;
  const isLost = !detail.xhr.status || detail.xhr.status >= 500;
  if (isLost) findOutcome(item, detail.requestConfig.path);
  else if (detail.successful) drafts.delete(item);
});

// Ask until the server answers. That success is about the item, so it clears the item's error.
function findOutcome(item, verdictPath) {
  const query = new URL(item, location.href).searchParams;
  query.set("seq", new URL(verdictPath, location.href).searchParams.get("seq"));
  const source = document.body.appendChild(document.createElement("div"));
  source.dataset.item = item;
  const ask = () =>
    htmx.ajax("GET", `/verdict/outcome?${query}`, { source, target: "#outcome" }).catch(() => {});
  source.addEventListener("htmx:afterRequest", ({ detail }) => {
    if (!detail.successful) return setTimeout(ask, RETRY_MS);
    setTimeout(() => source.remove());
    const live = document.querySelector("#live");
    const refresh = { source: live, target: live, select: "#live", swap: "outerHTML" };
    if (live) htmx.ajax("GET", item, refresh);
  });
  setTimeout(ask, RETRY_MS);
}

document.querySelector("#outcome")?.addEventListener("click", ({ target, currentTarget }) => {
  if (target.matches("button")) currentTarget.replaceChildren();
});
