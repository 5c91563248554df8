#include "launch/front/front.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include "comm/mpirun.h"
#include "coordinator/server/gateway.h"
#include "coordinator/server/http/field.h"
#include "coordinator/server/http/upstream.h"
#include "launch/commands/commands.h"
#include "launch/front/overview.h"
#include "launch/ranks/shutdown.h"

namespace numoe::launch {
namespace {

using coordinator::HttpTransaction;
using coordinator::Upstream;

/// Sends on what has come. A child may die within an event, so only whole ones go.
void pass_chunks(Upstream& child, HttpTransaction& http) {
  if (!child.has_head() || !child.is_chunked()) return;
  std::string& body = child.body();
  const std::string type = child.content_type();
  const size_t last_end = body.rfind("\n\n");
  const size_t whole = !type.starts_with("text/event-stream") ? body.size()
                       : last_end == std::string::npos        ? 0
                                                              : last_end + 2;
  if (whole != 0) http.send_chunk(type, std::string_view(body).substr(0, whole));
  body.erase(0, whole);
}

/// Returns false if the child was lost first. One that hangs is ended by its ChildServer, and so is lost too.
bool relay_reply(Upstream& child, const Fleet::Lease& lease, HttpTransaction& http) {
  constexpr double kAnySeconds = 60;
  for (auto progress = Upstream::Progress::kMore; progress != Upstream::Progress::kDone;) {
    progress = child.receive(kAnySeconds, http.socket());
    pass_chunks(child, http);
    if (progress == Upstream::Progress::kLost) return false;
  }
  if (child.status() == coordinator::kOk) lease.note_success();
  if (child.is_chunked()) return true;
  if (http.status() != 0) {
    // The stream was opened while the model loaded, so the child's refusal becomes an event.
    const coordinator::Json error = coordinator::parse_json(child.body()).at("error");
    coordinator::Refusal refusal(child.status(), "{}", error.value("message", ""));
    refusal.details = error;
    throw coordinator::Refusal(refusal);
  }
  http.reply(child.status(), child.content_type(), child.body());
  return true;
}

class Front {
 public:
  Front(const Options& given, const ServeOptions& options, const coordinator::Access& access)
      : fleet_(read_catalog(given), options),
        gateway_({options.host, options.port}, access,
                 [this](const coordinator::Route& route, HttpTransaction& http) { respond(route, http); }) {}
  Front(const Front&) = delete;
  Front& operator=(const Front&) = delete;
  ~Front() { fleet_.close("the server has ended"); }

  [[nodiscard]] const coordinator::Listener& listener() const { return gateway_.listener(); }

  /// Throws an Error if there is only one model, and that fails.
  void load_first_models() {
    for (HostedModel& model : fleet_.models()) {
      try {
        if (model.entry.loads_at_start) fleet_.load(model);
      } catch (const coordinator::Refusal& refusal) {
        spdlog::warn("{}", refusal.what());
      }
    }
    fleet_.wait_until_settled();
    fleet_.inspect([&](const MemoryBudget& /*budget*/) {
      const HostedModel& first = fleet_.models()[0];
      if (fleet_.models().size() == 1 && first.entry.loads_at_start && first.has_failed)
        throw Error("{}", first.failure);
    });
    is_starting_ = false;
  }

  void close(const std::string& cause) {
    fleet_.close(cause);
    gateway_.wait_for_requests();
  }

 private:
  /// With only one model, any name works, as it does without a front.
  HostedModel& model_named(const std::string& name) {
    std::deque<HostedModel>& models = fleet_.models();
    auto found = std::ranges::find(models, name, [](const HostedModel& model) { return model.entry.name; });
    if (found == models.end())
      found = std::ranges::find_if(models, [&](const HostedModel& model) {
        return std::ranges::count(model.entry.aliases, name) != 0;
      });
    if (found != models.end() || models.size() == 1) return found != models.end() ? *found : models[0];
    std::vector<std::string_view> names(models.size());
    std::ranges::transform(models, names.begin(),
                           [](const HostedModel& model) -> std::string_view { return model.entry.name; });
    if (name.empty())
      throw coordinator::Refusal(coordinator::kBadRequest,
                                 "the request names no model; give 'model' one of: {}",
                                 fmt::join(names, ", "));
    throw coordinator::Refusal(coordinator::kNotFound, "there is no model '{:.200}'; name one of: {}", name,
                               fmt::join(names, ", "));
  }

  void respond(const coordinator::Route& route, HttpTransaction& http) {
    const std::string_view path = route.path;
    const std::string asked = http.query("model");
    if (path == "/health") {
      if (is_starting_) throw coordinator::Refusal(coordinator::kUnavailable, "Loading model");
      http.reply({{"status", "ok"}});
    } else if (path == "/v1/models") {
      coordinator::Json list = coordinator::Json::array();
      for (const HostedModel& model : fleet_.models()) list.push_back(describe_hosted(fleet_, model));
      http.reply({{"object", "list"}, {"data", list}});
    } else if (path == "/v1/models/{id}") {
      constexpr std::string_view kStart = "/models/";
      const std::string name =
          coordinator::percent_decoded(http.path().substr(http.path().find(kStart) + kStart.size()));
      http.reply(describe_hosted(fleet_, model_named(name)));
    } else if (path == "/stats") {
      http.reply(gather_stats(fleet_, asked.empty() ? nullptr : &model_named(asked)));
    } else if (path == "/metrics") {
      coordinator::Figures figures;
      gather_metrics(fleet_, asked.empty() ? nullptr : &model_named(asked), http.query("experts") == "1",
                     figures);
      gateway_.report(figures);
      http.reply(coordinator::kOk, coordinator::Figures::kContentType, figures.text());
    } else {
      respond_for_model(route, http);
    }
  }

  void respond_for_model(const coordinator::Route& route, HttpTransaction& http) {
    std::string text;
    Fleet::Wish wish;
    HostedModel* model = nullptr;
    {
      const coordinator::Json json = http.has_body() ? http.read_json(&text) : coordinator::Json::object();
      const coordinator::Field body(json);
      model = &model_named(body["model"].text_or(http.query("model")));
      if (model->replicas.size() > 1) wish.sketch = sketch_prompt(json, http.owner);
      wish.is_streamed = route.can_stream && body["stream"] && body["stream"].json() == true;
      // The number of a slot must always mean the same one.
      wish.needs_first_replica =
          route.path.starts_with("/slots") || (body["id_slot"] && body["id_slot"].json() != -1);
    }
    http.end_preparing();
    http.model = model->entry.name;
    if (route.handler != nullptr) return forward(*model, wish, route, text, http);
    if (route.path == "/models/load")
      fleet_.load(*model);
    else
      fleet_.unload(*model);
    http.reply({{"success", true}});
  }

  /// A request that a child has seen goes to no other, since it may be what killed it.
  void forward(HostedModel& model, const Fleet::Wish& wish, const coordinator::Route& route,
               const std::string& body, HttpTransaction& http) {
    for (size_t attempt = 0; attempt <= model.replicas.size(); ++attempt) {
      const Fleet::Lease lease = fleet_.acquire(model, wish, [&] {
        wish.is_streamed ? http.hold_stream_open() : static_cast<void>(http.needs_keep_alive());
      });
      Upstream child(lease.socket_name, model.entry.peer_timeout);
      if (!child.send(std::string(route.method), http.target(), http.owner, body)) {
        lease.note_loss();
        continue;
      }
      http.set_header("X-Numoe-Replica", std::to_string(lease.index));
      if (relay_reply(child, lease, http)) return;
      lease.note_loss();
      // Half of a JSON text has no place for an error.
      if (http.status() != 0 && !wish.is_streamed) throw coordinator::ClientGone();
      break;
    }
    throw coordinator::Refusal(coordinator::kBadGateway,
                               "the server of '{}' has ended, and is being started again; repeat the request",
                               model.entry.name);
  }

  Fleet fleet_;
  std::atomic<bool> is_starting_ = true;
  coordinator::Gateway gateway_;
};

/// Each connection takes two descriptors.
void allow_many_descriptors() {
  constexpr rlim_t kWanted = 4096;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, kWanted));
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

void run_front(const Options& given, engine::Rank& ranks) {
  if (comm::started_by_mpirun())
    throw Error("a front starts the ranks of each model itself; start it without mpirun");
  const auto& options = std::get<ServeOptions>(given.command);
  const coordinator::Access access = access_for(options);
  allow_many_descriptors();
  Front front(given, options, access);
  const ShutdownHandler shutdown(ranks, [&](const std::string& /*cause*/) {
    front.close("the server was told to stop; start it again");
  });
  log_listening(front.listener(), access);
  front.load_first_models();
  spdlog::info("ready at {}", front.listener().url());
  while (true) pause();
}

}  // namespace numoe::launch
