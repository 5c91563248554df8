// The conversation.

import { deleteChat, listChats, newChat, read, requestFor, saveChat } from "./chats.js";
import { button, byId, copy, element, post } from "./common.js";
import { asMarkdown, asPlainText } from "./markdown.js";

let chat = read(`chat.${sessionStorage.getItem("chat")}`) ?? newChat();
let answering = null;
let unanswered = ""; // No chat has a question until its answer begins, which may take minutes.

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done; ) {
    const events = (rest + part.value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      if (event.startsWith(":")) continue;
      const data = JSON.parse(event.slice("data: ".length));
      if (data.error) throw new Error(data.error.message);
      yield data;
    }
  }
  throw new Error("The server ended the answer early.");
}

function show(change) {
  const list = byId("messages");
  const follows = list.scrollHeight - list.scrollTop - list.clientHeight < 60;
  change();
  if (follows) list.scrollTop = list.scrollHeight;
}

const describeAnswer = (timings, reason) =>
  `${timings.predicted_n} tokens at ${timings.predicted_per_second.toFixed(1)} tokens/s` +
  `${reason === "length" ? ", cut at the limit" : ""} · prompt: ${timings.prompt_n} new, ${timings.cache_n} cached`;

// Returns its article, and a function that brings that up to date.
function viewOfAnswer(answer) {
  const thought = element("div", "plain");
  const reasoning = element("details", "reasoning", element("summary", "", "Reasoning"), thought);
  const content = element("div", "content", asPlainText(answer.content));
  const note = element("small", "");
  const actions = element("div", "actions", button("", "Copy answer", () => copy(answer.content)));
  if (answer === chat.messages.at(-1)) actions.append(button("rewrites", "Regenerate", regenerate));
  reasoning.open = !answer.content;
  const draw = async () => {
    const nodes = answer.content ? await asMarkdown(answer.content) : "";
    show(() => {
      reasoning.hidden = !answer.reasoning_content;
      thought.textContent = answer.reasoning_content;
      content.replaceChildren(nodes);
      Object.assign(note, { textContent: answer.note, className: answer.failed ? "error" : "" });
    });
  };
  return { article: element("article", "", reasoning, content, note, actions), draw };
}

function articleOfQuestion(question, index) {
  const edit = () => {
    const box = Object.assign(element("textarea", ""), { value: question.content, rows: 4, ariaLabel: "Edited message" });
    article.replaceChildren(box, element("div", "actions", button("", "Cancel", showChat),
      button("rewrites", "Send edit", () => sendEdit(index, box.value))));
    box.focus();
  };
  const article = element("article", "user", asPlainText(question.content),
    element("div", "actions", button("rewrites", "Edit", edit)));
  return article;
}

// Returns the view of the last answer.
function showChat() {
  let view = null;
  byId("messages").replaceChildren(...chat.messages.map((message, index) => {
    if (message.role === "user") return articleOfQuestion(message, index);
    view = viewOfAnswer(message);
    view.drawn = view.draw();
    return view.article;
  }));
  byId("messages").scrollTop = byId("messages").scrollHeight;
  showChats();
  return view;
}

function showChats() {
  byId("chats").replaceChildren(...listChats().map((other) => {
    const title = other.messages[0].content.slice(0, 100);
    const remove = button("", "×", () => {
      if (!confirm(`Delete "${title}"?`)) return;
      if (other.id === chat.id) chat.isDeleted = true;
      deleteChat(other);
      openChat(other.id === chat.id ? newChat() : chat);
    });
    remove.ariaLabel = "Delete chat";
    const choose = () => openChat(other.id === chat.id ? chat : read(`chat.${other.id}`) ?? other);
    return element("li", other.id === chat.id ? "current" : "", button("title", title, choose), remove);
  }));
}

function openChat(other) {
  if (other === chat) return showChats();
  answering?.abort();
  chat = other;
  sessionStorage.setItem("chat", chat.id);
  showChat();
  byId("draft").focus();
}

async function receive(answer, request, signal, onChange) {
  for await (const chunk of eventsOf(await post("v1/chat/completions", request, signal))) {
    const { delta, finish_reason } = chunk.choices[0];
    answer.content += delta.content ?? "";
    answer.reasoning_content += delta.reasoning_content ?? "";
    if (answer.content || answer.reasoning_content) answer.note = "";
    if (chunk.timings) answer.note = `${chunk.model}: ${describeAnswer(chunk.timings, finish_reason)}`;
    onChange();
  }
}

function setAnswering(controller) {
  answering = controller;
  byId("send").textContent = controller ? "Stop" : "Send";
  document.body.classList.toggle("is-answering", Boolean(controller));
}

// The chat becomes these messages and their answer. If that is refused, it stays as it was, and this returns false.
async function answerTo(messages) {
  const [own, before] = [chat, chat.messages];
  const answer = { role: "assistant", content: "", reasoning_content: "", note: "Waiting for the model…" };
  const isEmpty = () => !answer.content && !answer.reasoning_content;
  own.messages = [...messages, answer];
  setAnswering(new AbortController());
  const view = showChat();
  const update = () => (view.drawn = view.drawn.then(() => {
    if (!isEmpty() && !own.isDeleted) saveChat(own);
    if (!isEmpty()) unanswered = "";
    if (own === chat) sessionStorage.setItem("chat", own.id);
    return view.draw();
  }));
  // Tokens may come faster than a long answer can be laid out.
  let pending = null;
  const onChange = () => (pending ??= setTimeout(() => update().then(() => (pending = null)), 100));
  try {
    await receive(answer, requestFor(messages), answering.signal, onChange);
  } catch (error) {
    answer.failed = error.name !== "AbortError";
    answer.note = answer.failed ? error.message : "Stopped.";
  }
  clearTimeout(pending);
  await update();
  setAnswering(null);
  if (isEmpty()) {
    own.messages = before;
    // The note stays in sight, but what it belongs to is in no chat.
    if (own === chat) {
      showChat();
      byId("messages").append(element("article", "", element("small", answer.failed ? "error" : "", answer.note)));
      byId("messages").scrollTop = byId("messages").scrollHeight;
    }
  }
  showChats();
  return !isEmpty();
}

function regenerate() {
  if (!answering && chat.messages.length) answerTo(chat.messages.slice(0, -1));
}

// It starts a new chat, so that the old one keeps what followed.
function sendEdit(index, content) {
  if (answering || !content.trim()) return;
  chat = newChat(chat.messages.slice(0, index));
  ask(content);
}

async function ask(content) {
  unanswered = content;
  if (!(await answerTo([...chat.messages, { role: "user", content }]))) byId("draft").value ||= content;
  unanswered = "";
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  if (answering) return answering.abort();
  const text = byId("draft").value;
  if (!text.trim()) return;
  byId("draft").value = "";
  ask(text);
};

byId("draft").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!answering) byId("composer").requestSubmit();
};

byId("clear").onclick = () => openChat(newChat());
document.addEventListener("login", () => answering || showChat());
window.addEventListener("storage", showChats);
window.addEventListener("pagehide", () => sessionStorage.setItem("draft", `${unanswered}\n\n${byId("draft").value}`.trim()));
byId("draft").value = sessionStorage.getItem("draft") ?? "";
showChat();
