#include "engine/blocks/residual/gated_connection.h"

#include "engine/blocks/residual/hyper_connection.h"

namespace numoe::engine {
namespace {

/// Calls `visit` with each run of the lead's tokens, and its place among them all. Returns their number.
size_t for_packed_tokens(const Pass& pass, size_t tokens, FunctionRef<void(Range own, Range packed)> visit) {
  Range packed;
  pass.for_own_tokens(tokens, [&](Range own) {
    packed = {packed.end, packed.end + own.size()};
    visit(own, packed);
  });
  return packed.end;
}

/// Newer files stack the two matrices that read the streams.
MatrixSource streams_source(const Weights& weights, const GatedStreamsConfig& config, const std::string& name,
                            bool is_down) {
  const size_t depth = config.streams * config.width;
  if (weights.has(name + "_down_inject"))
    return {name + "_down_inject", depth, config.rank + config.streams, rows_from(is_down ? 0 : config.rank)};
  return is_down ? MatrixSource{name + "_down", depth, config.rank}
                 : MatrixSource{name + "_inject", depth, config.streams};
}

}  // namespace

GatedStreamsConfig GatedStreamsConfig::read(const Keys& keys) {
  return {keys.size("embedding_length"), read_stream_count(keys), keys.size("hyper_connection.low_rank"),
          keys.factor("attention.layer_norm_rms_epsilon")};
}

GatedConnection::GatedConnection(const Weights& weights, const GatedStreamsConfig& config,
                                 const std::string& name, bool writes)
    : norm_{config.width, weights.vector(name + "_norm", config.streams * config.width).data(),
            config.norm_epsilon},
      down_(weights, streams_source(weights, config, name, true), config.rank,
            1 / static_cast<float>(config.streams)),
      up_(weights, {name + "_up", config.rank, config.streams * config.width}, config.streams * config.width),
      normalized_(weights.workspace().rows("streams.normalized", config.streams * config.width)),
      hidden_(weights.workspace().rows("streams.hidden", config.rank)),
      gates_(weights.workspace().rows("streams.gates", normalized_.width)),
      gains_(weights.workspace().rows("streams.gains", config.streams)) {
  if (!writes) return;
  inject_ = weights.matrix(streams_source(weights, config, name, false),
                           weights.plan().whole_on_leads(config.streams));
  inject_.scale /= static_cast<float>(config.streams);
}

void GatedConnection::read(const Pass& pass, Rows streams, Rows out) {
  const size_t own_count = for_packed_tokens(pass, streams.count, [&](Range own, Range packed) {
    normalize_streams(pass, norm_, streams.slice(own), normalized_.slice(packed));
  });
  const bool is_divided = pass.divides(streams.count);
  // All ranks must describe an exchange alike, also those with no tokens.
  const size_t count = is_divided ? own_count : streams.count;
  pass.backend.add({&inject_, normalized_.first(count), gains_.first(count)});
  down_.multiply(pass, is_divided, normalized_.first(count), hidden_.first(count));
  pass.backend.activate(kernels::Activation::kSilu, hidden_.first(own_count));
  up_.multiply(pass, is_divided, hidden_.first(count), gates_.first(count));
  pass.backend.gate_heads(normalized_.first(own_count), gates_.first(own_count));
  for_packed_tokens(pass, streams.count, [&](Range own, Range packed) {
    pass.backend.mix_streams({normalized_.slice(packed), {}, out.slice(own)});
  });
}

void GatedConnection::write(const Pass& pass, const Activations& branch, Rows streams,
                            const Matrix* upcoming) {
  pass.exchanges.collect(branch, upcoming);
  for_packed_tokens(pass, streams.count, [&](Range own, Range packed) {
    pass.backend.activate(kernels::Activation::kSigmoid, gains_.slice(packed));
    pass.backend.update_streams({streams.slice(own), branch.rows().slice(own), gains_.slice(packed), 2});
  });
}

}  // namespace numoe::engine
