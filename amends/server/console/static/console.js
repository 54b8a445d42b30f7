// Behaviour that all pages share. The server renders all the HTML, and scripts only set text.
import "./chart.js";
import "./live.js";
import "./queue.js";

const alert = document.querySelector("#alert");
let errorSubject; // The item or path whose error is shown. Only a success for it clears the error.
const subject = ({ elt, requestConfig }) => elt.dataset.item ?? requestConfig.path;

document.querySelector("#dismiss").addEventListener("click", () => (alert.textContent = ""));

document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["X-CSRF-Token"] = document.querySelector("meta[name=csrf]").content;
});

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (detail.successful && subject(detail) === errorSubject) alert.textContent = "";
});

document.addEventListener("htmx:responseError", ({ detail }) => {
  if (detail.xhr.status === 401) return location.reload();
  try {
    const { error } = JSON.parse(detail.xhr.responseText);
    showError(detail, detail.xhr.status < 500 ? error : `${error} ${consequence(detail)}`);
  } catch {
    showNoAnswer(detail);
  }
});

document.addEventListener("htmx:sendError", ({ detail }) => showNoAnswer(detail));

function consequence({ requestConfig }) {
  return requestConfig.verb === "post"
    ? "It may have been done: reload the page before you try again."
    : "What you see may be out of date.";
}

function showNoAnswer(detail) {
  showError(detail, `The server did not answer. ${consequence(detail)}`);
}

function showError(detail, message) {
  errorSubject = subject(detail);
  const action = new URL(errorSubject, location.href).searchParams.get("action_id");
  alert.textContent = action ? `${action}: ${message}` : message;
}

document.querySelector("#query")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
});

// A sign-in link can carry a token in its fragment, which no server or log sees.
const token = document.querySelector("#token");
if (token && location.hash.startsWith("#token=")) {
  token.value = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname + location.search);
}
