// Pages that refresh themselves, and countdowns.

let isPressing = false;
let isQueueStale = false;
let focused;

function release() {
  isPressing = false;
  if (isQueueStale) htmx.trigger(document.body, "stale");
  isQueueStale = false;
}

document.addEventListener("pointerdown", () => (isPressing = true));
// A menu that opens swallows the pointerup event, so a key press also ends a mouse press.
for (const name of ["pointerup", "pointercancel", "contextmenu", "keydown"]) {
  document.addEventListener(name, () => setTimeout(release));
}

// A swap between the press and the release of a button would lose the click.
document.addEventListener("htmx:beforeSwap", ({ target, detail }) => {
  if (isPressing && ["live", "queue"].includes(target.id)) detail.shouldSwap = false;
  if (target.id === "queue") isQueueStale = isPressing;
  if (target.id !== "live") return;
  focused = target.contains(document.activeElement) && document.activeElement;
});

document.addEventListener("htmx:afterSwap", () => {
  if (!focused || focused.isConnected) return;
  const name = (each) => each.getAttribute("href") ?? each.getAttribute("hx-post") ?? each.ariaLabel;
  const all = [...document.querySelectorAll("#live :is(a, button, [tabindex])")];
  all.find((each) => name(each) && name(each) === name(focused))?.focus({ preventScroll: true });
  focused = null;
});

// Count down from the seconds that the server sent, because this machine's clock may be wrong.
const ends = new WeakMap();
function tick() {
  for (const timer of document.querySelectorAll("[data-seconds-left]")) {
    if (!ends.has(timer)) ends.set(timer, performance.now() + 1000 * timer.dataset.secondsLeft);
    const left = Math.ceil((ends.get(timer) - performance.now()) / 1000);
    const [hours, minutes, seconds] = [left / 3600, (left / 60) % 60, left % 60].map(Math.floor);
    const span = `${hours ? `${hours} h ` : ""}${left >= 60 ? `${minutes} min ` : ""}${seconds} s`;
    timer.textContent = left > 0 ? `runs in ${span}` : "due now";
    if (left < -1) {
      delete timer.dataset.secondsLeft;
      htmx.trigger(document.body, "stale");
    }
  }
}
setInterval(tick, 1000);
document.addEventListener("htmx:afterSettle", tick);
tick();
