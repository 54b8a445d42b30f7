// Shows an error beside the field that it is about, and keeps tokens out of the browser's history.

const PROBLEM = "problem"; // The id of the error. The `field` macro in parts.html uses it too.

/** Return whether the element that sent the request is a form with that field. */
export function showBesideField(form, { field, beside_field: text }) {
  const input = field && form.querySelector(`[name="${CSS.escape(field)}"]:not([type=hidden])`);
  if (!input) return false;
  clearProblem();
  const problem = Object.assign(document.createElement("span"), { id: PROBLEM, textContent: text });
  problem.className = "state bad";
  problem.setAttribute("role", "alert");
  const label = input.closest("label");
  label ? label.append(problem) : input.closest(".buttons").after(problem);
  input.ariaInvalid = "true";
  input.setAttribute("aria-describedby", PROBLEM);
  input.closest("details")?.setAttribute("open", "");
  setTimeout(() => input.focus()); // A form may be disabled until its request has ended.
  return true;
}

function clearProblem() {
  document.getElementById(PROBLEM)?.remove();
  const input = document.querySelector("[aria-invalid]");
  for (const name of ["aria-invalid", "aria-describedby"]) input?.removeAttribute(name);
}

document.addEventListener("htmx:beforeRequest", ({ target }) => {
  if (target.matches("form")) clearProblem();
});

// A sign-in link can carry a token in its fragment, which no server or log sees.
function takeTokenFromLink() {
  if (!location.hash.startsWith("#token=")) return;
  const field = document.querySelector("#token");
  if (field) field.value = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname + location.search);
  field?.focus();
}
takeTokenFromLink();
addEventListener("hashchange", takeTokenFromLink);

document.addEventListener("focusin", ({ target }) => {
  if (target.matches("#secret textarea")) target.select();
});
// The Back button may bring a page back from memory, whatever its headers say.
addEventListener("pagehide", () => document.querySelector("#secret")?.remove());
