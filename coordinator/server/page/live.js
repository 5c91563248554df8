// The choice of model, and the live view beside the chat.

import { read, write } from "./chats.js";
import { byId, call, element } from "./common.js";

const row = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", ...[cell].flat())));
const count = (number = 0) => number.toLocaleString("en");
const size = (bytes = 0) => (bytes < 2 ** 30 ? `${(bytes / 2 ** 20).toFixed(0)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`);

function gauge(text, share) {
  const bar = element("div", "bar");
  bar.style.setProperty("--share", `${100 * (share || 0)}%`);
  return [text, bar];
}

const secondsOf = (rank) => rank.compute_seconds + rank.waiting_seconds;
const kAtStart = { compute_seconds: 0, waiting_seconds: 0, weight_bytes_read: 0 };
let earlier = [];
let latest = [];
let fastest = 0;

// Rates are over the latest steps, and stay while the ranks are idle.
function showRanks(ranks) {
  if (ranks.length === 0 || latest.length !== ranks.length || secondsOf(ranks[0]) < secondsOf(latest[0])) earlier = [];
  else if (secondsOf(ranks[0]) > secondsOf(latest[0])) earlier = latest;
  latest = ranks;
  const rates = ranks.map((rank, index) => {
    const before = earlier[index] ?? kAtStart;
    const seconds = secondsOf(rank) - secondsOf(before);
    return {
      speed: (rank.weight_bytes_read - before.weight_bytes_read) / seconds / 1e9 || 0,
      waiting: (rank.waiting_seconds - before.waiting_seconds) / seconds || 0,
    };
  });
  fastest = Math.max(fastest, ...rates.map((rate) => rate.speed));
  byId("ranks").replaceChildren(...ranks.map((rank, index) => row(
    [`${index} on ${rank.host}${rank.replica ? `, replica ${rank.replica}` : ""}`, element("small", "", `node ${rank.nodes.join(", ") || "any"}, threads: ${rank.threads}`)],
    gauge(rates[index].speed.toFixed(1), rates[index].speed / fastest),
    gauge(`${(100 * rates[index].waiting).toFixed(0)}%`, rates[index].waiting),
    gauge(size(rank.resident_bytes), Math.min(1, rank.resident_bytes / (rank.weight_bytes + rank.cache_bytes))))));
}

function describeSlot(slot) {
  if (!slot.is_processing) return "idle";
  return slot.n_decoded ? "answering" : `reading ${((100 * slot.n_past) / slot.n_prompt_tokens).toFixed(0)}%`;
}

function showStats(stats) {
  const held = stats.slots.reduce((sum, slot) => sum + slot.n_past, 0);
  const busy = stats.slots.filter((slot) => slot.is_processing).length;
  const asked = stats.prompt_tokens + stats.cached_tokens || 0;
  byId("state").textContent = busy ? `${busy} answering, ${stats.waiting} waiting` : "Idle; rates are from the last steps";
  if (stats.ranks.length === 0) byId("state").textContent = "This model loads when it is asked something";
  showRanks(stats.ranks);
  const hitRate = stats.expert_cache_hits / stats.expert_choices;
  byId("experts").hidden = !stats.expert_choices;
  byId("hits").replaceChildren(row("Found on the GPU", gauge(`${(100 * hitRate).toFixed(0)}% of choices`, hitRate)));
  byId("drafting").hidden = !stats.drafted_tokens && !stats.undrafted_tokens;
  byId("drafts").replaceChildren(
    row("Guesses accepted", gauge(`${count(stats.accepted_tokens)} of ${count(stats.drafted_tokens)}`,
      stats.accepted_tokens / stats.drafted_tokens)),
    row("Idle, since it did not pay", `${count(stats.undrafted_tokens)} of ${count(stats.generated_tokens)} tokens`));
  byId("slots").replaceChildren(
    row("All slots", gauge(`${count(held)} of ${count(stats.n_ctx)} tokens`, held / stats.n_ctx)),
    ...stats.slots.map((slot) => row(`Slot ${slot.id}, ${describeSlot(slot)}`, count(slot.n_past))));
  byId("cache").replaceChildren(
    row("Found cached", gauge(`${count(stats.cached_tokens)} of ${count(asked)} tokens`, stats.cached_tokens / asked)),
    row("Set aside in memory", size(stats.saved_bytes)));
}

function showModels(models) {
  const list = byId("model");
  if (models.map(({ id }) => id).join("\n") !== [...list.options].map(({ value }) => value).join("\n")) {
    list.replaceChildren(...models.map(({ id }) => new Option(id, id)));
    const chosen = models.find(({ id }) => id === read("model")) ?? models.find(({ status }) => status?.value === "loaded");
    if (chosen) list.value = chosen.id;
  }
  // Only a front gives its models a status.
  byId("fleet").hidden = !models[0].status;
  byId("models").replaceChildren(...models.filter(({ status }) => status).map(({ id, status, replicas }) => row(
    [id, element("small", status.failed ? "error" : "", status.error ?? `CPU ${replicas.map(({ cpus }) => cpus).join(" | ")}`)],
    status.value)));
}

byId("model").onchange = () => {
  write("model", byId("model").value);
  latest = [];
};

async function watch() {
  try {
    if (!document.hidden) {
      showModels((await (await call("v1/models")).json()).data);
      showStats(await (await call(`stats?${new URLSearchParams({ model: byId("model").value })}`)).json());
    }
    byId("state").className = "";
  } catch (error) {
    const textContent = error instanceof TypeError ? "The server does not answer." : error.message;
    Object.assign(byId("state"), { textContent, className: "error" });
  }
  setTimeout(watch, 1000);
}
watch();
