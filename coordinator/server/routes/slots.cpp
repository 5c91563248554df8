// The routes that show the slots and the ranks, and that save, restore and erase a slot.

#include "base/stopwatch.h"
#include "coordinator/prompt_cache/slot_file.h"
#include "coordinator/server/http/field.h"
#include "coordinator/server/routes/routes.h"

namespace numoe::coordinator {
namespace {

Json describe_slots(const Service& service, const Status& status) {
  Json slots = Json::array();
  for (const Status::Slot& slot : status.slots) {
    slots.push_back({{"id", slots.size()},
                     {"n_ctx", service.load.context()},
                     {"is_processing", slot.is_busy},
                     {"n_past", slot.tokens},
                     {"n_prompt_tokens", slot.prompt_tokens},
                     {"n_decoded", slot.generated_tokens}});
  }
  return slots;
}

size_t slot_in_path(const Service& service, const std::string& path) {
  const Json id = Json::parse(path.substr(path.rfind('/') + 1), nullptr, false);
  if (id.is_number_unsigned() && id < service.load.max_sequences()) return id;
  throw Refusal(kBadRequest, "there is no such slot; name one from 0 to {}",
                service.load.max_sequences() - 1);
}

std::filesystem::path slot_file(const Service& service, const Field& filename, Owner owner, bool saves) {
  constexpr size_t kMostBytes = 200;
  if (service.settings.slot_folder.empty())
    throw Refusal(kNotImplemented, "this server has no folder for slots; start it with --slot-save-path");
  const std::string& name = filename.text();
  const auto is_odd = [](unsigned char byte) { return byte < ' ' || byte == '/' || byte == '\\'; };
  if (name.empty() || name.size() > kMostBytes || name.starts_with('.') || std::ranges::any_of(name, is_odd))
    filename.expected(
        fmt::format("a plain name of up to {} bytes, with no slash and no dot in front", kMostBytes));
  if (name.ends_with(".gguf") || name.ends_with(".partial"))
    filename.expected("a name that no model or unfinished file could have");
  // An owner has a folder of its own, and may also restore what lies beside that.
  std::filesystem::path path = service.settings.slot_folder / name;
  const std::filesystem::path own =
      service.settings.slot_folder / fmt::format("key-{:016x}", static_cast<uint64_t>(owner)) / name;
  if (owner != Owner::kEveryone && (saves || exists(own))) path = own;
  if (is_symlink(path)) filename.reject("is a link, which may lead out of the folder; choose another name");
  return path;
}

void require_own_slot(const Slots& slots, size_t slot, Owner owner) {
  if (slots.holds_anothers(slot, owner))
    throw Refusal(kForbidden, "slot {} holds a prompt that came with another key; send yours to it first",
                  slot);
}

}  // namespace

void routes::slots(const Service& service, HttpTransaction& http) {
  const Status status = service.scheduler.status();
  if (http.query("fail_on_no_slot") == "1" && std::ranges::all_of(status.slots, &Status::Slot::is_busy))
    throw Refusal(kUnavailable, "no slot is free; try again later, or raise --parallel");
  http.reply(describe_slots(service, status));
}

void routes::slot_action(const Service& service, HttpTransaction& http) {
  const size_t slot = slot_in_path(service, http.path());
  const Json action_name = http.query("action");
  const std::string action = Field(action_name, "action").one_of({"save", "restore", "erase"});
  Json reply{{"id_slot", slot}};
  if (action == "erase") {
    service.scheduler.with_idle_slot(slot, [&](Slots& all) {
      require_own_slot(all, slot, http.owner);
      reply["n_erased"] = all.length(slot);
      all.erase(slot);
    });
  } else {
    const Json body = http.read_json();
    const bool saves = action == "save";
    const std::filesystem::path path = slot_file(service, Field(body)["filename"], http.owner, saves);
    const CacheOrigin origin(service.load, service.settings.model_fingerprint);
    http.end_preparing();
    service.scheduler.with_idle_slot(slot, [&](Slots& all) {
      const Stopwatch clock;
      if (saves) {
        require_own_slot(all, slot, http.owner);
        reply["n_written"] = save_slot(all, slot, origin, path);
      } else {
        reply["n_read"] = restore_slot(all, slot, http.owner, origin, path);
      }
      reply[saves ? "n_saved" : "n_restored"] = all.length(slot);
      reply["filename"] = path.filename().string();
      reply["timings"] = {{action + "_ms", clock.seconds() * 1e3}};
    });
  }
  http.reply(reply);
}

void routes::stats(const Service& service, HttpTransaction& http) {
  const Status status = service.scheduler.status();
  Json ranks = Json::array();
  for (const control::Measurement& rank : status.ranks) {
    const control::RankReport& report = service.reports[ranks.size()];
    const control::Resources& own = report.resources();
    ranks.push_back({{"host", own.host()},
                     {"nodes", std::vector(own.nodes().begin(), own.nodes().end())},
                     {"threads", own.threads()},
                     {"weight_bytes", report.weight_bytes()},
                     {"cache_bytes", report.cache_bytes()},
                     {"resident_bytes", rank.resident_bytes()},
                     {"weight_bytes_read", rank.weight_bytes_read()},
                     {"bytes_sent", rank.bytes_sent()},
                     {"compute_seconds", rank.compute_seconds()},
                     {"waiting_seconds", rank.waiting_seconds()}});
  }
  http.reply({{"model", service.settings.model_name},
              {"n_ctx", service.load.context()},
              {"waiting", status.waiting},
              {"saved_bytes", status.saved_bytes},
              {"prompt_tokens", status.totals.prompt_tokens},
              {"cached_tokens", status.totals.cached_tokens},
              {"generated_tokens", status.totals.generated_tokens},
              {"drafted_tokens", status.totals.drafted_tokens},
              {"accepted_tokens", status.totals.accepted_tokens},
              {"undrafted_tokens", status.totals.undrafted_tokens},
              {"expert_choices", status.ranks[0].expert_cache().choices()},
              {"expert_cache_hits", status.ranks[0].expert_cache().hits()},
              {"slots", describe_slots(service, status)},
              {"ranks", ranks}});
}

}  // namespace numoe::coordinator
