// What the page's scripts share.

export const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing that a model or a host says is ever markup.
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export const button = (className, text, onclick) => Object.assign(element("button", className, text), { onclick });

// navigator.clipboard is missing on a plain http:// address other than this host's.
export function copy(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  document.execCommand("copy");
}

export async function call(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("key") ?? ""}` };
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) byId("login").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

export const post = (path, body, signal) => call(path, { method: "POST", body: JSON.stringify(body), signal });

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", byId("key").value.trim());
  byId("login").hidden = true;
  document.dispatchEvent(new Event("login"));
};
