// Dragging across a version's bars selects that version and time window, by changing the URL.

const readout = document.querySelector("#readout");
const hint = readout?.textContent;

for (const series of document.querySelectorAll(".draggable")) {
  const { start, step } = series.closest(".chart").dataset;
  const counts = series.dataset.counts.split(" ").map(Number);
  const shade = series.querySelector(".window");
  const before = ["x", "width"].map((name) => shade.getAttribute(name));
  let anchor = null;

  const moment = (bar) =>
    new Date(Date.parse(start) + 1000 * step * bar).toISOString().replace(".000", "");
  const barAt = ({ clientX }) => {
    const { left, width } = series.getBoundingClientRect();
    const bar = Math.floor((counts.length * (clientX - left)) / width);
    return Math.min(Math.max(bar, 0), counts.length - 1);
  };
  const selectedBars = (event) => {
    const bar = barAt(event);
    return [Math.min(anchor ?? bar, bar), Math.max(anchor ?? bar, bar) + 1];
  };
  const shadeOver = (x, width) => {
    shade.setAttribute("x", x);
    shade.setAttribute("width", width);
  };
  const cancelDrag = () => {
    anchor = null;
    shadeOver(...before);
  };

  series.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    anchor = barAt(event);
    series.setPointerCapture(event.pointerId);
  });
  series.addEventListener("pointermove", (event) => {
    const [first, end] = selectedBars(event);
    const actions = counts.slice(first, end).reduce((sum, count) => sum + count, 0);
    const [from, to] = [first, end].map((bar) => moment(bar).slice(5, 16).replace("T", " "));
    readout.textContent = `${from} to ${to}: ${actions.toLocaleString("en")} actions`;
    if (anchor !== null) shadeOver(first, end - first);
  });
  series.addEventListener("pointerup", (event) => {
    if (anchor === null) return;
    const [first, end] = selectedBars(event);
    const url = new URL(series.dataset.href, location.href);
    url.searchParams.set("from", moment(first));
    url.searchParams.set("to", moment(end));
    anchor = null;
    location.assign(url);
  });
  series.addEventListener("pointercancel", cancelDrag);
  series.addEventListener("pointerleave", () => (readout.textContent = hint));
  document.addEventListener("keydown", ({ key }) => key === "Escape" && cancelDrag());
}
