#include "launch/front/overview.h"

#include <future>

#include "coordinator/server/http/upstream.h"

namespace numoe::launch {
namespace {

using coordinator::Json;

/// A child that takes longer is left out, so that it hides no other.
constexpr double kScrapeSeconds = 5;

struct ChildReply {
  const HostedModel* model;
  size_t replica;
  std::future<std::optional<std::string>> body;
};

std::vector<ChildReply> ask_children(Fleet& fleet, const HostedModel* only, const std::string& target) {
  std::vector<std::tuple<const HostedModel*, size_t, std::string>> children;
  fleet.inspect([&](const MemoryBudget& /*budget*/) {
    for (const HostedModel& model : fleet.models()) {
      for (size_t index = 0; index < model.replicas.size(); ++index) {
        const Replica& replica = model.replicas[index];
        if (replica.state == Replica::State::kReady && (only == nullptr || only == &model))
          children.emplace_back(&model, index, replica.child->socket_name());
      }
    }
  });
  std::vector<ChildReply> replies;
  for (const auto& [model, index, socket] : children)
    replies.push_back(
        {model, index,
         std::async(std::launch::async, coordinator::fetch_from_child, socket, target, kScrapeSeconds)});
  return replies;
}

/// As llama.cpp's router has them.
const char* status_of(const HostedModel& model) {
  if (model.has_replica(Replica::State::kReady)) return "loaded";
  return model.phase == HostedModel::Phase::kQueued || model.phase == HostedModel::Phase::kLoaded
             ? "loading"
             : "unloaded";
}

/// The shortest that its replicas have, or else what they would be given.
size_t context_of(const HostedModel& model, const MemoryBudget& budget) {
  if (model.phase == HostedModel::Phase::kUnloaded) return budget.allowance(model).context;
  if (!model.has_replica(Replica::State::kReady)) return model.allowance.context;
  size_t context = SIZE_MAX;
  for (const Replica& replica : model.replicas) {
    if (replica.state == Replica::State::kReady) context = std::min(context, replica.context);
  }
  return context;
}

}  // namespace

Json describe_hosted(Fleet& fleet, const HostedModel& model) {
  Json entry{{"id", model.entry.name},
             {"object", "model"},
             {"created", std::time(nullptr)},
             {"owned_by", "numoe"},
             {"aliases", model.entry.aliases}};
  fleet.inspect([&](const MemoryBudget& budget) {
    const std::string& failure = model.entry.fault.empty() ? model.failure : model.entry.fault;
    const bool has_failed = model.has_failed || !model.entry.fault.empty();
    entry["status"] = {{"value", status_of(model)}, {"failed", has_failed}};
    if (has_failed) entry["status"]["error"] = failure;
    if (model.demand) entry["max_model_len"] = context_of(model, budget);
    entry["nodes"] = model.nodes;
    entry["gpus"] = model.seat.cards;
    Json& replicas = entry["replicas"] = Json::array();
    for (const Replica& replica : model.replicas) {
      replicas.push_back({{"cpus", node::format_list(replica.cpus)},
                          {"is_ready", replica.state == Replica::State::kReady},
                          {"requests", replica.requests}});
    }
  });
  return entry;
}

Json gather_stats(Fleet& fleet, const HostedModel* only) {
  Json all{{"slots", Json::array()}, {"ranks", Json::array()}};
  for (ChildReply& reply : ask_children(fleet, only, "/stats")) {
    const Json stats = coordinator::parse_json(reply.body.get().value_or("{}"));
    for (const auto& [key, value] : stats.items()) {
      if (value.is_number()) all[key] = all.value(key, uint64_t{0}) + value.get<uint64_t>();
      for (Json part : value.is_array() ? value : Json::array()) {
        part.update({{"model", reply.model->entry.name}, {"replica", reply.replica}});
        all[key].push_back(part);
      }
    }
  }
  if (only != nullptr) all["model"] = only->entry.name;
  return all;
}

void gather_metrics(Fleet& fleet, const HostedModel* only, bool counts_experts,
                    coordinator::Figures& figures) {
  const auto labels_of = [](const HostedModel& model, size_t replica) {
    return fmt::format(R"({},replica="{}")", coordinator::label("model", model.entry.name), replica);
  };
  for (ChildReply& reply : ask_children(fleet, only, counts_experts ? "/metrics?experts=1" : "/metrics")) {
    figures.labels = labels_of(*reply.model, reply.replica);
    figures.merge(reply.body.get().value_or(""));
  }
  fleet.inspect([&](const MemoryBudget& /*budget*/) {
    for (const HostedModel& model : fleet.models()) {
      if (only != nullptr && only != &model) continue;
      figures.labels = coordinator::label("model", model.entry.name);
      figures.count("numoe_model_loads_total", "Times that a model was loaded", model.loads);
      figures.gauge("numoe_model_waiting_requests", "Requests that wait for it to load", model.waiting);
      for (size_t index = 0; const Replica& replica : model.replicas) {
        figures.labels = labels_of(model, index++);
        figures.gauge("numoe_replica_ready", "1 if it is loaded",
                      replica.state == Replica::State::kReady ? 1 : 0);
        figures.count("numoe_replica_deaths_total", "Times that its server ended unasked", replica.deaths);
      }
    }
  });
}

}  // namespace numoe::launch
