// The queue by keyboard. No single key gives a verdict, since some of them move money.

const rows = () => [...document.querySelectorAll(".items a")];
let place = 0;

function open(index) {
  const all = rows();
  const row = all[Math.min(Math.max(index, 0), all.length - 1)];
  row?.focus();
  if (row) htmx.trigger(row, "click");
}

// The last item goes at once, so that no verdict meant for the next can reach it.
document.addEventListener("htmx:beforeRequest", ({ target }) => {
  if (!target.matches(".items a")) return;
  place = rows().indexOf(target);
  rows().forEach((row) => row.removeAttribute("aria-current"));
  target.setAttribute("aria-current", "true");
  document.querySelector("#item").replaceChildren();
});

document.addEventListener("htmx:load", ({ target }) => {
  if (target === document.body || target.id === "queue") open(place);
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && event.repeat) event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey || !rows().length) return;
  if (key === "Escape") return rows()[place].focus();
  if (target.matches("input, textarea, select")) return;

  const control = [...document.querySelectorAll("[data-key]")].find((e) => e.dataset.key === key);
  if (key === "j" || key === "k") {
    open(place + (key === "j" ? 1 : -1));
  } else if (control?.matches("summary")) {
    control.parentElement.open = true;
    control.parentElement.querySelector("textarea, input:not([type=hidden])").focus();
  } else if (control) {
    control.focus();
  } else {
    return;
  }
  event.preventDefault();
});
