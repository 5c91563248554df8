#include "engine/drafting/draft_head.h"

namespace numoe::engine {

namespace {

/// Streams are logged after a norm without weights, which keeps them within f16 and changes no later norm.
class UnitStreams final : public StreamReader {
 public:
  explicit UnitStreams(const TransformerConfig& config) : norm_{config.width, nullptr, config.norm_epsilon} {}

  void read(const Pass& pass, Rows streams, Rows out) override {
    normalize_streams(pass, norm_, streams, out);
  }

 private:
  Norm norm_;
};

/// Streams may share one, or each have its own.
std::vector<Norm> load_state_norms(const Weights& block, const TransformerConfig& config, size_t streams) {
  const bool is_shared = block.shape("nextn.hnorm").depth() == config.width;
  const float* weights = block.vector("nextn.hnorm", (is_shared ? 1 : streams) * config.width).data();
  std::vector<Norm> norms;
  for (size_t stream = 0; stream < streams; ++stream)
    norms.push_back({config.width, weights + (is_shared ? 0 : stream * config.width), config.norm_epsilon});
  return norms;
}

}  // namespace

Rows DraftHead::forward(const Pass& pass, bool drafts_on) {
  const size_t tokens = pass.batch.tokens.size();
  const size_t streams = state_norms.size();
  const size_t width = joined.width / 2;
  const auto part_of = [&](Rows rows, size_t stream) {
    return rows.slice(Range{stream, stream + 1}.scaled(tokens));
  };
  const Pass entry = stack.at_entry(pass);
  const Rows embedded = stream_of(joined.first(tokens), 0, width);
  embedding.look_up(entry, embedded);
  entry.normalize(embedding_norm, embedded, embedded);
  (drafts_on ? own_states : model_states).recall(entry, states.first(tokens));
  for (size_t stream = 0; stream < streams; ++stream) {
    if (stream != 0) entry.backend.copy(embedded, stream_of(part_of(joined, stream), 0, width));
    entry.normalize(state_norms[stream], stream_of(states.first(tokens), stream, width),
                    stream_of(part_of(joined, stream), 1, width));
  }
  const Rows projected = projection.apply(entry, joined.first(streams * tokens));
  const Rows input = stack.input(tokens);
  for (size_t stream = 0; stream < streams; ++stream)
    entry.backend.copy(part_of(projected, stream), stream_of(input, stream, projected.width));

  const Rows results = stack.apply(pass, *exit);
  if (results.count == 0) return {};
  const Pass end = stack.at_exit(pass);
  if (streams == 1) own_states.record(end, widening ? widening->apply(end, results) : results);
  return head.logits(end, results);
}

StateLog DraftParts::log_model_states(Caches& caches, Retention retention) const {
  // The model's own exit is with its head, to which a step without outputs never gets.
  StateLog log(model_end, weights.plan(), caches, streams() * model.config.width, retention,
               streams() > 1 ? std::make_unique<UnitStreams>(model.config)
                             : architecture.make_exit(model_end.outside_layers()));
  model.stack.log_states(log);
  return log;
}

StateLog DraftParts::own_state_log(const Weights& writers) const {
  std::shared_ptr<StreamReader> reader = std::make_shared<PlainConnection>(Norm{});
  if (streams() > 1) reader = std::make_shared<UnitStreams>(model.config);
  return {writers, weights.plan(), weights.caches(), streams() * model.config.width, Retention::summary(),
          reader};
}

DraftHead mtp_block(const DraftParts& parts) {
  const Architecture& architecture = parts.architecture;
  const size_t streams = parts.streams();
  Transformer& model = parts.model;
  const TransformerConfig& config = model.config;
  const Weights block = parts.weights.layer(model.stack.layers().size());
  const auto by_token = [&](const char* name) {
    return MatrixSource{name, config.width, model.vocabulary_size()};
  };
  // A file that has only the block repeats the model's ends.
  if (!parts.weights.load().draft_path().empty()) {
    for (const char* repeated : {"token_embd.", "output.", "output_norm.", "output_hc_", "rope_freqs."})
      parts.weights.ignore(repeated);
  }

  // The embedding and the model's states are on the host, so their projection is too.
  const Weights layer = parts.model_end.is_on_host() ? block : block.at_output();
  const bool has_head = block.has("nextn.shared_head_head");
  const Weights end = block.at_output();
  LayerStack stack(config.width, streams);
  stack.add_stage(block);
  stack.add_stage(layer);
  stack.add_layer(architecture.make_layer(layer));
  stack.add_stage(end);
  const StateLog own_states = parts.own_state_log(streams > 1 ? layer : end);
  if (streams > 1) stack.log_states(own_states);
  const auto make_exit = [&]() -> std::unique_ptr<StreamReader> {
    if (architecture.make_mtp_exit) return architecture.make_mtp_exit(end);
    return block.has("nextn.shared_head_norm")
               ? config.connection(end, "nextn.shared_head_norm")
               : config.connection(parts.model_end.at_output(), "output_norm");
  };
  return {.embedding = block.has("nextn.embed_tokens")
                           ? Embedding(block, by_token("nextn.embed_tokens"), config.embedding_scale)
                           : model.embedding,
          // Among the model's caches, so that they travel with a saved prompt. The block's own cache is made
          // from them when a draft is wanted.
          .model_states = parts.log_model_states(parts.model_end.caches(), {}),
          .own_states = own_states,
          .states = block.workspace().rows("draft.states", streams * config.width),
          .joined = block.workspace().rows("draft.joined", 2 * config.width, streams),
          .embedding_norm = config.norm(block, "nextn.enorm"),
          .state_norms = load_state_norms(block, config, streams),
          .projection = GatheredProduct(block, "nextn.eh_proj", 2 * config.width, config.width, streams),
          .stack = std::move(stack),
          .exit = make_exit(),
          .head = has_head ? OutputHead(end, by_token("nextn.shared_head_head"), config.logits) : model.head};
}

}  // namespace numoe::engine
