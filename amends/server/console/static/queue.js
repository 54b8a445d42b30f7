// The review queue. The open item does not change until it is settled or closed. No single key
// gives a verdict, because some verdicts move money.
import "./verdict_form.js";

const REFRESH_MS = 3000;

const rows = () => [...document.querySelectorAll(".items a")];
const rowOf = (address) => rows().find((row) => row.getAttribute("href") === address);
const currentIndex = () => rows().indexOf(rowOf(current));
let current; // The address of the item that is open.
let verdictsInFlight = 0; // Their forms must stay on the page, or an error would go unseen.
let nextItem; // The item that was chosen while a verdict was in flight.
let jumpedTo; // Focused by a shortcut. Only Enter presses it: a space may be someone typing.
let listBefore; // Where the list was scrolled to, and what had the focus, before a refresh.

const isVerdict = ({ elt, requestConfig }) => elt.dataset.item && requestConfig.verb === "post";

function highlightCurrent() {
  for (const row of rows()) row.ariaCurrent = row.getAttribute("href") === current ? "true" : null;
}

function open(row) {
  if (!row) return;
  if (verdictsInFlight) return void (nextItem = row.getAttribute("href"));
  current = row.getAttribute("href");
  highlightCurrent();
  row.focus();
  // Load into a new element, so that a late response for another item cannot replace this one.
  const slot = Object.assign(document.createElement("div"), { className: "stack" });
  document.querySelector("#item").replaceChildren(slot);
  htmx.ajax("GET", row.dataset.source, { source: slot, target: slot });
}

function moveOnFrom(settled) {
  const at = rows().indexOf(rowOf(settled));
  rowOf(settled)?.parentElement.remove();
  if (settled !== current) return open(rowOf(nextItem));
  document.querySelector("#item").replaceChildren();
  open(rowOf(nextItem) ?? rows()[at] ?? rows()[at - 1] ?? rows()[0]);
}

// Open on the press, because a verdict's response may move the rows before the click.
document.addEventListener("pointerdown", ({ target }) => {
  if (verdictsInFlight) open(target.closest(".items a"));
});

document.addEventListener("click", (event) => {
  // The second half of a double click could reach the next item's button.
  if (event.detail > 1 && event.target.closest(".verdicts button")) return event.preventDefault();
  const row = event.target.closest(".items a");
  if (!row || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  open(row);
});

document.addEventListener("htmx:beforeRequest", ({ detail }) => {
  if (isVerdict(detail)) verdictsInFlight += 1;
});

document.addEventListener("htmx:afterRequest", ({ target, detail }) => {
  if (!isVerdict(detail)) return;
  verdictsInFlight -= 1;
  if (detail.successful) moveOnFrom(target.dataset.item);
  if (!verdictsInFlight) nextItem = null;
  htmx.trigger(document.body, "stale");
});

document.addEventListener("htmx:beforeSwap", ({ target, detail }) => {
  if (target.id !== "queue") return;
  if (verdictsInFlight) detail.shouldSwap = false;
  const top = document.querySelector(".items")?.scrollTop;
  listBefore = { top, focused: document.activeElement };
});

// An item comes back when its retry fails, and others arrive or are settled elsewhere.
setInterval(() => {
  const isIdle = document.querySelector("#queue:not(.htmx-request)") && !verdictsInFlight;
  if (isIdle && !document.hidden) htmx.trigger(document.body, "stale");
}, REFRESH_MS);

function restoreList({ top, focused }) {
  document.querySelector(".items")?.scrollTo(0, top ?? 0);
  if (focused.isConnected || document.activeElement !== document.body) return;
  const name = (each) => each.getAttribute("href") ?? each.getAttribute("hx-post");
  const all = [...document.querySelectorAll(":is(#queue, #list) :is(a, button)")];
  const same = all.find((each) => name(each) === name(focused));
  (same ?? rowOf(current))?.focus({ preventScroll: true });
}

document.addEventListener("htmx:load", ({ target }) => {
  if (target !== document.body && target.id !== "list") return;
  highlightCurrent();
  if (!document.querySelector("#item > *")) open(rows()[0]);
  else if (listBefore) restoreList(listBefore);
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && event.repeat && target.matches("button")) event.preventDefault();
  if (key === " " && target === jumpedTo && target.matches("button")) return target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") return rows().length ? rows()[currentIndex()]?.focus() : target.blur();
  if (target.matches("input, textarea, select")) return;

  const control = [...document.querySelectorAll("[data-key]")].find((e) => e.dataset.key === key);
  if ((key === "j" || key === "k") && rows().length) {
    open(rows()[currentIndex() + (key === "j" ? 1 : -1)]);
  } else if (control?.matches("summary")) {
    control.parentElement.open = true;
    control.parentElement.querySelector("textarea, input:not([type=hidden])").focus();
  } else if (control) {
    (jumpedTo = control).focus();
  } else {
    return;
  }
  event.preventDefault();
});
