// What every page does. The server renders all the HTML, and scripts only ever set text.
import "./chart.js";
import "./live.js";
import "./queue.js";

const alert = document.querySelector("#alert");
let alerted; // What the failure that is shown was about. Only a success there takes it away.
const subject = ({ elt, requestConfig }) => elt.dataset.item ?? requestConfig.path;

document.querySelector("#dismiss").addEventListener("click", () => (alert.textContent = ""));

document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["X-CSRF-Token"] = document.querySelector("meta[name=csrf]").content;
});

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (detail.successful && subject(detail) === alerted) alert.textContent = "";
});

document.addEventListener("htmx:responseError", ({ detail }) => {
  if (detail.xhr.status === 401) return location.reload();
  try {
    const { error } = JSON.parse(detail.xhr.responseText);
    say(detail, detail.xhr.status < 500 ? error : `${error} ${risk(detail)}`);
  } catch {
    sayUnanswered(detail);
  }
});

document.addEventListener("htmx:sendError", ({ detail }) => sayUnanswered(detail));

function risk({ requestConfig }) {
  return requestConfig.verb === "post"
    ? "It may have been done: load the page again before you repeat it."
    : "What you see may be out of date.";
}

function sayUnanswered(detail) {
  say(detail, `The server did not answer. ${risk(detail)}`);
}

function say(detail, message) {
  alerted = subject(detail);
  const action = new URL(alerted, location.href).searchParams.get("action_id");
  alert.textContent = action ? `${action}: ${message}` : message;
}

document.querySelector("#query")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
});

// A link may bring a token after its #, which no server or log sees.
const token = document.querySelector("#token");
if (token && location.hash.startsWith("#token=")) {
  token.value = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname + location.search);
}
