// What survives a reload: the chats and the settings. Each chat is an item of its own, so that tabs do not
// overwrite each other's.

import { byId } from "./common.js";

const kPrefix = "numoe.chat.";

export const read = (name) => JSON.parse(localStorage.getItem(`numoe.${name}`));

export function write(name, value) {
  try {
    localStorage.setItem(`numoe.${name}`, JSON.stringify(value));
    byId("notice").textContent = "";
  } catch {
    byId("notice").textContent = "This browser has no room left to keep the chat; delete some others.";
  }
}

export const newChat = (messages = []) => ({ id: `${Date.now()}-${Math.random().toString(36).slice(2)}`, messages });

export function saveChat(chat) {
  const stored = read(`chat.${chat.id}`);
  // Another tab has gone on with it, so this becomes a chat of its own.
  if (stored && stored.revision !== chat.revision) chat.id = newChat().id;
  Object.assign(chat, { time: Date.now(), revision: Math.random() });
  const before = stored?.revision;
  write(`chat.${chat.id}`, chat);
  if (byId("notice").textContent) chat.revision = before;
}

export const deleteChat = (chat) => localStorage.removeItem(kPrefix + chat.id);

// The latest first.
export const listChats = () =>
  Object.keys(localStorage).filter((key) => key.startsWith(kPrefix))
    .map((key) => JSON.parse(localStorage.getItem(key))).sort((a, b) => b.time - a.time);

const form = byId("settings");
for (const [name, value] of Object.entries(read("settings") ?? {})) if (form[name]) form[name].value = value;
form.oninput = () => write("settings", Object.fromEntries(new FormData(form)));
form.onsubmit = (event) => event.preventDefault();

// A request for the answer to these messages.
export function requestFor(messages) {
  const { system, thinking, ...numbers } = Object.fromEntries(new FormData(form));
  const body = { model: byId("model").value, stream: true };
  for (const [name, value] of Object.entries(numbers)) if (value !== "") body[name] = Number(value);
  if (thinking === "off") body.reasoning_budget = 0;
  else if (thinking) body.reasoning_effort = thinking;
  body.messages = messages.map(({ role, content, reasoning_content }) => ({ role, content, reasoning_content }));
  if (system.trim()) body.messages.unshift({ role: "system", content: system });
  return body;
}
