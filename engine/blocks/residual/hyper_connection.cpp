#include "engine/blocks/residual/hyper_connection.h"

namespace numoe::engine {
namespace {

/// The projection has only a panel or two of rows, so threads share it by its columns.
constexpr size_t kPieceColumns = 1024;
constexpr size_t kMostRounds = 1000;

}  // namespace

size_t read_stream_count(const Keys& keys) {
  return keys.size_up_to("hyper_connection.count", backend::kMostStreams);
}

HyperConfig HyperConfig::read(const Keys& keys) {
  return {.width = keys.size("embedding_length"),
          .streams = read_stream_count(keys),
          .rounds = keys.size_up_to("hyper_connection.sinkhorn_iterations", kMostRounds),
          .epsilon = keys.factor("hyper_connection.epsilon"),
          .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon")};
}

HyperConnection::HyperConnection(const Weights& weights, const HyperConfig& config, const std::string& name,
                                 Norm norm, bool writes)
    : norm_(norm) {
  const size_t rows = config.streams * (writes ? 2 + config.streams : 1);
  pieces_ = weights.pieces(name + "_fn", config.streams * config.width, rows, kPieceColumns);
  Workspace& workspace = weights.workspace();
  workspace.expect({.products = pieces_.size()});
  rule_ = {.streams = {},
           .count = config.streams,
           .projections = workspace.rows("streams.projections", pieces_.size() * rows),
           .biases = weights.vector(name + "_base", rows).data(),
           .scales = weights.vector(name + "_scale", writes ? 3 : 1).data(),
           .norm_epsilon = config.norm_epsilon,
           .epsilon = config.epsilon,
           .rounds = config.rounds,
           .weights = workspace.rows("streams.weights", rows)};
}

void HyperConnection::read(const Pass& pass, Rows streams, Rows out) {
  pass.for_own_tokens(streams.count, [&](Range own) {
    backend::SinkhornWeights rule = rule_;
    rule.streams = streams.slice(own);
    rule.projections = rule_.projections.slice(own);
    rule.weights = rule_.weights.slice(own);
    for (size_t piece = 0; piece < pieces_.size(); ++piece) {
      pass.backend.add({&pieces_[piece],
                        rule.streams.columns(Range{0, pieces_[piece].depth}.shifted(piece * kPieceColumns)),
                        stream_of(rule.projections, piece, rule.weights.width)});
    }
    pass.backend.multiply();
    pass.backend.weigh_by_sinkhorn(rule);
    pass.backend.mix_streams({rule.streams, rule.weights.columns({0, rule.count}), out.slice(own)});
    pass.normalize(norm_, out.slice(own), out.slice(own));
  });
}

void HyperConnection::write(const Pass& pass, const Activations& branch, Rows streams,
                            const Matrix* upcoming) {
  pass.exchanges.collect(branch, upcoming);
  pass.for_own_tokens(streams.count, [&](Range own) {
    const Rows weights = rule_.weights.slice(own);
    pass.backend.update_streams({streams.slice(own), branch.rows().slice(own),
                                 stream_of(weights, 1, rule_.count), 2,
                                 weights.columns({2 * rule_.count, weights.width})});
  });
}

Layer hyper_layer(const HyperConfig& config, const Weights& weights, std::unique_ptr<Block> attention,
                  std::unique_ptr<Block> ffn) {
  const auto connection = [&](const std::string& kind) {
    return std::make_unique<HyperConnection>(weights, config, "hc_" + kind,
                                             weights.norm(kind + "_norm", config.width, config.norm_epsilon));
  };
  return {{connection("attn"), std::move(attention)}, {connection("ffn"), std::move(ffn)}};
}

void StreamMean::read(const Pass& pass, Rows streams, Rows out) {
  pass.for_own_tokens(streams.count, [&](Range own) {
    pass.backend.mix_streams({streams.slice(own), {}, out.slice(own)});
    pass.normalize(norm_, out.slice(own), out.slice(own));
  });
}

}  // namespace numoe::engine
