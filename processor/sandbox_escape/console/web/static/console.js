// Text only ever enters the page through textContent and append, never as markup.

function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// The API names a field by its key, and the page by its label.
function formatError(reply, form) {
  const label = form.elements[reply.field]?.labels?.[0]?.firstChild.textContent.trim();
  return label ? label + reply.error.slice(reply.field.length) : reply.error;
}

function renderResult(reply, form) {
  if (reply.error) return [createElement("p", "problem", formatError(reply, form))];
  if (reply.allowed) return [createElement("p", "notice", `No finding, because of an allow entry: ${reply.allowed}`)];
  if (!reply.matched) return [createElement("p", "notice", "No match.")];
  const snippet = createElement("pre", "", reply.before, createElement("mark", "", reply.match), reply.after);
  const severity = createElement("span", `badge ${reply.severity}`, reply.severity);
  const state = form.elements.enabled.checked ? "" : ", once the pattern is enabled";
  return [snippet, createElement("small", "", severity, ` Signature ${reply.signature}${state}`)];
}

function renderActions({ actions }) {
  if (!actions) return [];
  return [createElement("small", "", "Its actions"), createElement("pre", "", actions.join("\n") || "None")];
}

function buildDryRunRequest(form) {
  const formData = new FormData(form);
  const names = ["id", "pattern", "action", "unless", "severity", "argument", "tools", "text", "tool", "source", "profile", "directory", "user"];
  return {
    ...Object.fromEntries(names.filter((name) => formData.get(name)?.trim()).map((name) => [name, formData.get(name)])),
    project: formData.get("projects")?.trim() ? "" : formData.get("project")?.trim(),
    sources: formData.get("sources").split(" ").filter(Boolean),
    contexts: [...formData].filter(([name]) => name.startsWith("contexts.")).map(([, context]) => context),
  };
}

function attachDryRunPreview(form) {
  const container = document.getElementById("verdict");
  const getValue = (name) => form.elements[name].value || null;
  let timer;
  let latestRequestId = 0;

  async function refreshPreview() {
    const requestId = ++latestRequestId;
    if (!getValue("pattern") && !getValue("action")) return container.replaceChildren();
    const reply = await fetch("/api/v1/test", {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-CSRF-Token": getValue("csrf") },
      body: JSON.stringify(buildDryRunRequest(form)),
    })
      .then((response) => response.json())
      .catch(() => ({ error: "The console did not answer." }));
    if (requestId === latestRequestId) container.replaceChildren(...renderResult(reply, form), ...renderActions(reply));
  }

  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(refreshPreview, 120);
  });
  refreshPreview();
}

// The one exception to the rule above: the server renders this part, and escapes it as it does a page.
function attachServerPreview(form) {
  const container = form.querySelector("#preview");
  let timer;
  let latestRequestId = 0;

  async function refreshPreview() {
    const requestId = ++latestRequestId;
    const body = new URLSearchParams(new FormData(form));
    body.delete("form_id"); // A preview saves nothing, so it may be repeated.
    const nodes = await fetch(form.dataset.preview, { method: "POST", body, redirect: "error" })
      .then((response) => (response.ok ? response.text() : Promise.reject()))
      .then((html) => new DOMParser().parseFromString(html, "text/html").body.childNodes)
      .catch(() => [createElement("p", "problem", "The console gave no preview.")]);
    if (requestId === latestRequestId) container.replaceChildren(...nodes);
  }

  form.addEventListener("input", (event) => {
    if (["reason", "resolve", "confirm"].includes(event.target.name)) return;
    clearTimeout(timer);
    timer = setTimeout(refreshPreview, 120);
  });
  if (!container.childElementCount) refreshPreview();
}

// The demo's link carries its token in the fragment, which browsers send to no server.
function logInFromLink(form) {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) {
    // The redirect to this page kept the link's fragment, which either way of signing in must pass on.
    if (!form.elements.next.value.includes("#")) form.elements.next.value += location.hash;
    const providerLink = form.querySelector("#sso");
    if (providerLink) providerLink.search = new URLSearchParams({ next: form.elements.next.value });
    return;
  }
  history.replaceState(null, "", location.pathname);
  form.elements.token.value = token;
  form.submit();
}

// A link names its finding in the fragment, which the server does not see. If this page lacks it, ask for it.
function loadLinkedFinding() {
  const url = new URL(location);
  if (!url.hash.startsWith("#finding-") || document.getElementById(url.hash.slice(1))) return;
  const findingId = decodeURIComponent(url.hash.slice("#finding-".length));
  if (url.searchParams.get("finding") === findingId) return;
  url.searchParams.set("finding", findingId);
  url.searchParams.delete("severity");
  location.replace(url);
}

if (document.querySelector(".timeline")) {
  loadLinkedFinding();
  addEventListener("hashchange", loadLinkedFinding);
}
document.querySelectorAll("form#editor").forEach(attachDryRunPreview);
document.querySelectorAll("form[data-preview]").forEach(attachServerPreview);
document.querySelectorAll("form#login").forEach(logInFromLink);
for (const form of document.querySelectorAll("form[data-confirm]")) {
  form.addEventListener("submit", (event) => {
    if (!confirm(form.dataset.confirm)) event.preventDefault();
  });
}

// Enter in a field would submit the whole form, and these fields are only for the dry run.
for (const field of document.querySelectorAll("[data-trial] :is(input, select)")) {
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter") event.preventDefault();
  });
}

// The response to such a form is shown only once, and a second submit would discard it.
for (const form of document.querySelectorAll("form[data-once]")) {
  form.addEventListener("submit", () => { form.querySelector("button").disabled = true; });
  addEventListener("pageshow", () => { form.querySelector("button").disabled = false; });
}
