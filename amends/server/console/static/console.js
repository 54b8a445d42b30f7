// Behaviour that all pages share. The server renders all the HTML, and scripts only set text.
import "./chart.js";
import { showBesideField } from "./forms.js";
import "./live.js";
import "./queue.js";

const alert = document.querySelector("#alert");
let errorSubject; // The item or path whose error is shown. Only a success for it clears the error.
let isInDoubt; // That error says that a change may have been made, so no read's may hide it.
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
    const { error, ...problem } = JSON.parse(detail.xhr.responseText);
    if (detail.elt.isConnected && showBesideField(detail.elt, problem)) {
      return void (alert.textContent = "");
    }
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
  const isChange = detail.requestConfig.verb === "post";
  if (isInDoubt && alert.textContent && !isChange) return;
  isInDoubt = isChange && !(detail.xhr.status >= 400 && detail.xhr.status < 500);
  errorSubject = subject(detail);
  const action = new URL(errorSubject, location.href).searchParams.get("action_id");
  alert.textContent = action ? `${action}: ${message}` : message;
}

document.querySelector("#query")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
});
