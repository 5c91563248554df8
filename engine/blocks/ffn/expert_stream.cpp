#include "engine/blocks/ffn/expert_stream.h"

#include "base/stopwatch.h"

namespace numoe::engine {
namespace {

/// A batch is worth its launches, yet the device soon gets the first.
constexpr size_t kBufferBytes = 64 * kMiB;
constexpr size_t kMostBatchExperts = 8;

}  // namespace

ExpertStream::ExpertStream(const Weights& weights, ExpertSource& source)
    : source_(source),
      device_(weights.accelerator()),
      streams_all_(weights.must_stream_experts()),
      batch_size_(std::clamp<size_t>(kBufferBytes / source.bytes(), 1, kMostBatchExperts)),
      busiest_(source.count()),
      sorted_tokens_(source.count()) {
  batch_.reserve(batch_size_);
  pieces_.reserve(batch_size_ * source.most_pieces());
  // Layers whose types differ share their buffers too.
  const size_t buffer_bytes = round_up(source.bytes(), kBufferBytes);
  for (size_t buffer = 0; buffer < on_device_.size() && weights.rank() == 0; ++buffer) {
    const std::string name = fmt::format("experts.stream{}", buffer);
    on_device_[buffer] = weights.workspace().array<std::byte>(name, buffer_bytes);
    if (source.relays())
      relayed_[buffer] = weights.on_host().workspace().array<std::byte>(name, buffer_bytes);
  }
}

void ExpertStream::choose(std::span<size_t> tokens) {
  for (size_t number = 0; number < busiest_.size(); ++number) busiest_[number] = {tokens[number], number};
  std::ranges::sort(busiest_, std::greater());
  std::ranges::transform(busiest_, sorted_tokens_.begin(), [](const auto& expert) { return expert.first; });

  const auto is_busy = [](size_t own) { return own >= StreamBalance::kLeastTokens; };
  const size_t count = streams_all_ ? static_cast<size_t>(std::ranges::count_if(sorted_tokens_, is_busy))
                                    : device_->balance.experts_to_stream(source_.size(), sorted_tokens_);
  for (size_t place = 0; place < count; ++place) tokens[busiest_[place].second] = 0;
  cpu_work_ = StreamBalance::cpu_work(source_.size(), std::span(sorted_tokens_).subspan(count));
}

void ExpertStream::send(const Pass& pass, std::span<const size_t> numbers, FunctionRef<void(Batch)> compute) {
  for (size_t turn = 0; turn * batch_size_ < numbers.size(); ++turn) {
    const size_t buffer = turn % on_device_.size();
    const bool has_relay = !relayed_[buffer].empty();
    if (has_relay) device_->wait_for_stream(buffer);
    batch_.clear();
    pieces_.clear();
    const Stopwatch clock;
    const Range own = Range{turn, turn + 1}.scaled(batch_size_).overlap({0, numbers.size()});
    for (const size_t number : numbers.subspan(own.begin, own.size())) {
      const size_t place = batch_.size() * source_.bytes();
      std::byte* relayed = has_relay ? &relayed_[buffer][place] : nullptr;
      if (source_.relays()) source_.relay(pass, number, relayed);
      if (!pass.is_lead) continue;
      source_.add_pieces(number, &on_device_[buffer][place], relayed, pieces_);
      batch_.emplace_back(number, source_.at(number, &on_device_[buffer][place]));
    }
    if (!pass.is_lead) continue;
    device_->balance.relay_bytes.learn(source_.size().relayed_bytes * static_cast<double>(batch_.size()),
                                       clock.seconds());
    device_->stream(buffer, pieces_, [&] { compute(batch_); });
  }
}

}  // namespace numoe::engine
