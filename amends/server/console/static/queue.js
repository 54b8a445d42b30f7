// The queue. An item stays as it is until it is settled or another is opened, and no single key
// gives a verdict, since some of them move money.

const rows = () => [...document.querySelectorAll(".items a")];
const rowOf = (address) => rows().find((row) => row.getAttribute("href") === address);
const place = () => rows().indexOf(rowOf(current));
let current; // The address of the item that is open.
let deciding = 0; // Verdicts that are out. Their forms must stay, or a refusal would go unseen.
let wanted; // The item that was chosen meanwhile.
let jumpedTo; // Only Enter presses a button that a key led to: a space may be someone typing.

function mark() {
  for (const row of rows()) row.ariaCurrent = row.getAttribute("href") === current ? "true" : null;
}

function open(row) {
  if (!row) return;
  if (deciding) return void (wanted = row.getAttribute("href"));
  current = row.getAttribute("href");
  mark();
  row.focus();
  // A new element, so that a late answer for another item has nowhere to go.
  const slot = Object.assign(document.createElement("div"), { className: "stack" });
  document.querySelector("#item").replaceChildren(slot);
  htmx.ajax("GET", row.dataset.source, { source: slot, target: slot });
}

function moveOnFrom(settled) {
  const at = rows().indexOf(rowOf(settled));
  rowOf(settled)?.parentElement.remove();
  if (settled !== current) return open(rowOf(wanted));
  document.querySelector("#item").replaceChildren();
  open(rowOf(wanted) ?? rows()[at] ?? rows()[at - 1] ?? rows()[0]);
}

// A verdict's answer moves the rows, and may do so before this press becomes a click.
document.addEventListener("pointerdown", ({ target }) => {
  if (deciding) open(target.closest(".items a"));
});

document.addEventListener("click", (event) => {
  // The second half of a double click could reach the next item's button.
  if (event.detail > 1 && event.target.closest(".verdicts button")) return event.preventDefault();
  const row = event.target.closest(".items a");
  if (!row || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  open(row);
});

document.addEventListener("htmx:beforeRequest", ({ target }) => {
  if (target.dataset.item) deciding += 1;
});

document.addEventListener("htmx:afterRequest", ({ target, detail }) => {
  if (!target.dataset.item) return;
  deciding -= 1;
  if (detail.successful) moveOnFrom(target.dataset.item);
  if (!deciding) wanted = null;
  htmx.trigger(document.body, "stale");
});

document.addEventListener("htmx:beforeSwap", ({ target, detail }) => {
  if (target.id === "queue" && deciding) detail.shouldSwap = false;
});

document.addEventListener("htmx:load", ({ target }) => {
  if (target !== document.body && target.id !== "list") return;
  mark();
  if (!document.querySelector("#item > *")) open(rows()[0]);
  else if (document.activeElement === document.body) rows()[place()]?.focus();
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && event.repeat && target.matches("button")) event.preventDefault();
  if (key === " " && target === jumpedTo && target.matches("button")) return target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") return rows().length ? rows()[place()]?.focus() : target.blur();
  if (target.matches("input, textarea, select")) return;

  const control = [...document.querySelectorAll("[data-key]")].find((e) => e.dataset.key === key);
  if ((key === "j" || key === "k") && rows().length) {
    open(rows()[place() + (key === "j" ? 1 : -1)]);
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
