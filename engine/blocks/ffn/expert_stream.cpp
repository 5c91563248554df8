#include "engine/blocks/ffn/expert_stream.h"

#include "base/stopwatch.h"

namespace numoe::engine {
namespace {

/// A batch is worth its launches, yet the device soon gets the first.
constexpr size_t kBufferBytes = 64 * kMiB;
constexpr size_t kMostBatchExperts = 8;

/// Where some rows are among the panels of a whole matrix. Shares begin at a panel.
Range bytes_of_rows(const Matrix& matrix, Range rows) {
  return Range{ceil_div(rows.begin, kernels::kPanelRows), ceil_div(rows.end, kernels::kPanelRows)}.scaled(
      matrix.format->panel_bytes(matrix.depth));
}

}  // namespace

ExpertStream::ExpertStream(const Weights& weights, const MoeConfig& config, RoutedExperts& on_host)
    : on_host_(on_host),
      device_(weights.accelerator()),
      outlines_(outline_experts(weights, config)),
      rows_(weights, config),
      streams_all_(weights.must_stream_experts()),
      expert_bytes_(outlines_[0].gate.bytes() + outlines_[0].up.bytes() + outlines_[0].down.bytes()),
      batch_size_(std::clamp<size_t>(kBufferBytes / expert_bytes_, 1, kMostBatchExperts)),
      is_chosen_(outlines_.size()),
      busiest_(outlines_.size()),
      tokens_(outlines_.size()) {
  const Weights host = weights.on_host();
  const Plan& plan = host.plan();
  const auto bytes = static_cast<double>(expert_bytes_);
  size_ = {static_cast<double>(3 * outlines_[0].gate.depth * outlines_[0].down.depth), bytes,
           bytes - bytes / static_cast<double>(plan.ranks)};
  on_coordinator_ = plan.whole_on_first_rank(outlines_.size());
  on_other_workers_ = plan.whole_on_other_workers(outlines_.size());
  needed_bytes_ = plan.whole_on_first_rank(expert_bytes_);
  held_bytes_.fill(Shares(plan.ranks));
  batch_.reserve(batch_size_);
  pieces_.reserve(batch_size_ * 2 * held_bytes_.size());

  // Layers whose types differ share their buffers too.
  const size_t buffer_bytes = round_up(expert_bytes_, kBufferBytes);
  for (size_t buffer = 0; buffer < on_device_.size() && weights.rank() == 0; ++buffer) {
    const std::string name = fmt::format("experts.stream{}", buffer);
    on_device_[buffer] = weights.workspace().array<std::byte>(name, buffer_bytes);
    if (plan.ranks > 1) relayed_[buffer] = host.workspace().array<std::byte>(name, buffer_bytes);
  }
}

const Activations& ExpertStream::apply(const Pass& pass, Choices choices, Rows input, Rows host_input) {
  const double cpu_work = pass.is_lead ? choose(choices) : 0;
  pass.exchange({{is_chosen_.data(), 1, 0, 1, on_coordinator_, on_other_workers_}});
  const bool streams = std::ranges::count(is_chosen_, 1) != 0;
  const Activations* result = &sum_;
  sum_.resize(input.count);
  if (streams) {
    on_host_.sort(choices, is_chosen_);
    send(pass, input);
  }
  const Stopwatch clock;
  if (streams)
    on_host_.apply_unsummed(pass, host_input);
  else
    result = &on_host_.apply(pass, choices, host_input, {});
  if (!pass.is_lead) return *result;
  device_->balance.cpu_work_rate.learn(cpu_work, clock.seconds());
  if (streams) on_host_.add_up(*device_, choices, {}, rows_, {0, input.count}, {0, input.width});
  return *result;
}

double ExpertStream::choose(Choices choices) {
  for (size_t number = 0; number < busiest_.size(); ++number) busiest_[number] = {0, number};
  for (const backend::ExpertChoice& choice : choices) ++busiest_[choice.expert].first;
  std::ranges::sort(busiest_, std::greater());
  std::ranges::transform(busiest_, tokens_.begin(), [](const auto& expert) { return expert.first; });

  const auto is_busy = [](size_t tokens) { return tokens >= StreamBalance::kLeastTokens; };
  const size_t count = streams_all_ ? static_cast<size_t>(std::ranges::count_if(tokens_, is_busy))
                                    : device_->balance.experts_to_stream(size_, tokens_);
  for (size_t place = 0; place < busiest_.size(); ++place)
    is_chosen_[busiest_[place].second] = place < count ? 1 : 0;
  return StreamBalance::cpu_work(size_, std::span(tokens_).subspan(count));
}

void ExpertStream::send(const Pass& pass, Rows input) {
  const auto next_chosen = [&](size_t number) {
    while (number < is_chosen_.size() && is_chosen_[number] == 0) ++number;
    return number;
  };
  for (size_t number = next_chosen(0), turn = 0; number < is_chosen_.size(); ++turn) {
    const size_t buffer = turn % on_device_.size();
    if (!relayed_[buffer].empty()) device_->wait_for_stream(buffer);
    batch_.clear();
    pieces_.clear();
    const Stopwatch clock;
    for (; number < is_chosen_.size() && batch_.size() < batch_size_; number = next_chosen(number + 1))
      add_to_batch(pass, number, buffer);
    if (!pass.is_lead) continue;
    device_->balance.relay_bytes.learn(size_.relayed_bytes * static_cast<double>(batch_.size()),
                                       clock.seconds());
    device_->stream(buffer, pieces_, [&] { compute_batch(input); });
  }
}

void ExpertStream::compute_batch(Rows input) const {
  for (const auto& [expert, places] : batch_)
    device_->add(on_host_.hidden_product(expert, input, rows_, places));
  device_->multiply();
  for (const auto& [expert, places] : batch_)
    device_->add({&expert.down, rows_.hidden.slice(places), rows_.outputs.slice(places)});
  device_->multiply();
}

void ExpertStream::add_to_batch(const Pass& pass, size_t number, size_t buffer) {
  const ExpertShares& shares = on_host_.shares();
  const size_t rank = pass.rank;
  const Range own_experts = shares.experts[rank];
  const std::array parts{std::pair{&Expert::gate, &shares.hidden_rows},
                         std::pair{&Expert::up, &shares.hidden_rows},
                         std::pair{&Expert::down, &shares.output_rows}};
  std::array<comm::Transfer, parts.size()> transfers;
  size_t place = batch_.size() * expert_bytes_;
  batch_.push_back({outlines_[number], on_host_.places_aside(number)});
  for (size_t i = 0; i < parts.size(); ++i) {
    Matrix& whole = batch_.back().first.*parts[i].first;
    Shares& held = held_bytes_[i];
    for (size_t holder = 0; holder < held.size(); ++holder)
      held[holder] = shares.experts[holder].contains(number)
                         ? bytes_of_rows(whole, (*parts[i].second)[holder])
                         : Range{};
    const std::byte* own = own_experts.contains(number)
                               ? (on_host_.own_experts()[number - own_experts.begin].*parts[i].first).panels
                               : nullptr;
    // The others only send, so their table need not exist beyond their own rows.
    transfers[i] = {const_cast<std::byte*>(own) - held[rank].begin, 1, 0, 1, held, needed_bytes_};
    if (rank != 0) continue;

    // The coordinator's rows, if it has any, are the first.
    std::byte* to = &on_device_[buffer][place];
    const size_t own_bytes = held[0].size();
    if (own_bytes != 0) pieces_.push_back({to, own, own_bytes});
    if (own_bytes != whole.bytes()) {
      transfers[i].table = &relayed_[buffer][place];
      pieces_.push_back({to + own_bytes, &relayed_[buffer][place + own_bytes], whole.bytes() - own_bytes});
    }
    whole.panels = to;
    place += whole.bytes();
  }
  pass.exchange(transfers);
}

}  // namespace numoe::engine
