// Shows a model's Markdown. The server parses it, and we build the nodes.

import { button, copy, element, post } from "./common.js";

const kEndings = { bash: "sh", shell: "sh", "c++": "cpp", csharp: "cs", javascript: "js", markdown: "md",
  python: "py", ruby: "rb", rust: "rs", text: "txt", typescript: "ts" };

function save(text, language) {
  const name = language.toLowerCase();
  const ending = Object.hasOwn(kEndings, name) ? kEndings[name] : /^[a-z0-9]{1,8}$/.test(name) ? name : "txt";
  // With any other type, a browser might open it as a page of this site.
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(element("a", ""), { href, download: `code.${ending}` }).click();
  URL.revokeObjectURL(href);
}

function withButtons(code, language) {
  const caption = element("figcaption", "", element("span", "", language),
    button("", "Copy", () => copy(code.textContent)), button("", "Save", () => save(code.textContent, language)));
  return element("figure", "", caption, code);
}

// The parser has checked that it is one entity.
const characterOf = (entity) => new DOMParser().parseFromString(`<p>${entity}`, "text/html").body.textContent;

function open({ tag, href, start, align }) {
  const made = element(tag, "");
  if (start !== undefined) made.start = start;
  if (align) made.style.textAlign = align;
  if (/^(https?|mailto):/i.test(href ?? ""))
    Object.assign(made, { href: href.replaceAll("&amp;", "&"), title: href, target: "_blank", rel: "noreferrer" });
  return made;
}

function build(items) {
  const path = [document.createDocumentFragment()];
  for (const item of items) {
    if (item === null) {
      path.pop();
    } else if (typeof item === "string" || item.entity) {
      path.at(-1).append(item.entity ? characterOf(item.entity) : item);
    } else {
      const made = open(item);
      path.at(-1).append(item.tag === "pre" ? withButtons(made, item.language) : made);
      path.push(made);
    }
  }
  path[0].normalize();
  return path[0];
}

export const asPlainText = (text) => element("div", "plain", text);

// Asked for a whole file, a model may leave out the fence, and Markdown would eat the file's punctuation.
function withFencedFile(text) {
  const start = /^(?:<!doctype (html)|<(html|svg)(?: [^>]*)?>\s*(?:$|<))/im.exec(text);
  if (!start || /```|~~~/.test(text.slice(0, start.index))) return text;
  const kind = (start[1] ?? start[2]).toLowerCase();
  const rest = text.slice(start.index);
  const file = new RegExp(`^[^]*</${kind}>(?=[ \\t\\r]*(?:\\n|$))`, "i").exec(rest)?.[0] ?? rest;
  const fence = "`".repeat((file.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), 3));
  return `${text.slice(0, start.index)}${fence}${kind}\n${file}\n${fence}${rest.slice(file.length)}`;
}

// It stays plain if the server is away, or refuses it.
export async function asMarkdown(text) {
  try {
    return build(await (await post("markdown", { text: withFencedFile(text) })).json());
  } catch {
    return asPlainText(text);
  }
}
