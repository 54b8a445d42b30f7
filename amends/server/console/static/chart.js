// Dragging across a version's bars picks that version and window. The URL holds the result.

const readout = document.querySelector("#readout");
const hint = readout?.textContent;

for (const lane of document.querySelectorAll(".draggable")) {
  const { start, step } = lane.closest(".lanes").dataset;
  const counts = lane.dataset.counts.split(" ").map(Number);
  const shade = lane.querySelector(".window");
  const before = ["x", "width"].map((name) => shade.getAttribute(name));
  let anchor = null;

  const moment = (bar) =>
    new Date(Date.parse(start) + 1000 * step * bar).toISOString().replace(".000", "");
  const barAt = ({ clientX }) => {
    const { left, width } = lane.getBoundingClientRect();
    const bar = Math.floor((counts.length * (clientX - left)) / width);
    return Math.min(Math.max(bar, 0), counts.length - 1);
  };
  const stretch = (event) => {
    const bar = barAt(event);
    return [Math.min(anchor ?? bar, bar), Math.max(anchor ?? bar, bar) + 1];
  };
  const shadeOver = (x, width) => {
    shade.setAttribute("x", x);
    shade.setAttribute("width", width);
  };
  const giveUp = () => {
    anchor = null;
    shadeOver(...before);
  };

  lane.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    anchor = barAt(event);
    lane.setPointerCapture(event.pointerId);
  });
  lane.addEventListener("pointermove", (event) => {
    const [first, end] = stretch(event);
    const actions = counts.slice(first, end).reduce((sum, count) => sum + count, 0);
    const [from, to] = [first, end].map((bar) => moment(bar).slice(5, 16).replace("T", " "));
    readout.textContent = `${from} to ${to}: ${actions.toLocaleString("en")} in all`;
    if (anchor !== null) shadeOver(first, end - first);
  });
  lane.addEventListener("pointerup", (event) => {
    if (anchor === null) return;
    const [first, end] = stretch(event);
    const url = new URL(lane.dataset.href, location.href);
    url.searchParams.set("from", moment(first));
    url.searchParams.set("to", moment(end));
    anchor = null;
    location.assign(url);
  });
  lane.addEventListener("pointercancel", giveUp);
  lane.addEventListener("pointerleave", () => (readout.textContent = hint));
  document.addEventListener("keydown", ({ key }) => key === "Escape" && giveUp());
}
