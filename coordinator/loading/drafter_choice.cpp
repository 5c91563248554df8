#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/text.h"
#include "coordinator/loading/loading.h"
#include "coordinator/speculation/speculator.h"
#include "coordinator/tokenizer/token_table.h"
#include "engine/families/families.h"
#include "engine/model/shard.h"

namespace numoe::coordinator {
namespace {

/// With many sequences, steps are bound by multiplying, and drafts seldom pay.
constexpr size_t kMostDraftedInStep = 48;

/// The name of the tensor by which an MTP block is known; empty if the file has none.
std::string mtp_projection_of(const gguf::ModelFile& file) {
  for (const auto& [name, tensor] : file.tensors()) {
    if (name.ends_with(".nextn.eh_proj.weight")) return name;
  }
  return "";
}

/// Without an MTP block. Keys cannot tell, since some files count one that they lack.
size_t layers_of(const gguf::ModelFile& file) {
  for (size_t layer = 0;; ++layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    if (!file.has_tensor_starting_with(prefix) || file.tensors().contains(prefix + "nextn.eh_proj.weight"))
      return layer;
  }
}

control::Drafter kind_of(const gguf::ModelFile& draft) {
  if (engine::target_of_assistant(engine::Keys(draft.metadata()).architecture())) return control::ASSISTANT;
  return layers_of(draft) == 0 && !mtp_projection_of(draft).empty() ? control::MTP_BLOCK
                                                                    : control::DRAFT_MODEL;
}

/// Related models differ in their control tokens and their padding, which is harmless. Empty if they agree.
std::string vocabulary_mismatch(const gguf::ModelFile& model, const gguf::ModelFile& draft) {
  const TokenTable ours(model.metadata());
  const TokenTable theirs(draft.metadata());
  const auto is_text = [](const TokenTable& table, Token token) {
    return token < table.size() && table.type(token) == TokenType::kNormal;
  };
  for (Token token = 0; token < std::max(ours.size(), theirs.size()); ++token) {
    if (token >= std::min(ours.size(), theirs.size()) && (is_text(ours, token) || is_text(theirs, token)))
      return fmt::format("it has {} tokens, and the model {}", theirs.size(), ours.size());
    if (is_text(ours, token) && is_text(theirs, token) && ours.spelling(token) != theirs.spelling(token))
      return fmt::format("its token {} is '{}', and the model's '{}'", token, theirs.spelling(token),
                         ours.spelling(token));
  }
  return "";
}

/// Why a drafter does not suit a model; empty if it does.
std::string drafter_mismatch(const gguf::ModelFile& model, const gguf::ModelFile& draft,
                             control::Drafter kind) {
  if (kind == control::DRAFT_MODEL) {
    engine::require_known_family(draft);
    return vocabulary_mismatch(model, draft);
  }
  const engine::Keys ours(model.metadata());
  const engine::Keys theirs(draft.metadata());
  const auto [family, width_key] =
      engine::target_of_assistant(theirs.architecture())
          .value_or(engine::DraftTarget{theirs.architecture(), "embedding_length"});
  // Converters differ in hyphens.
  if (replace_all(family, "-", "") != replace_all(ours.architecture(), "-", ""))
    return fmt::format("it is for the family {}, and the model is of {}", family, ours.architecture());
  const size_t width = theirs.size(width_key);
  if (width != ours.size("embedding_length"))
    return fmt::format("it is for a width of {}, and the model has {}", width, ours.size("embedding_length"));
  const size_t layers = layers_of(model);
  if (kind == control::MTP_BLOCK && !mtp_projection_of(draft).starts_with(fmt::format("blk.{}.", layers)))
    return fmt::format("it has '{}', and the model has {} layers", mtp_projection_of(draft), layers);
  return draft.metadata().has("tokenizer.ggml.tokens") ? vocabulary_mismatch(model, draft) : "";
}

void add_draft_file(const gguf::ModelFile& file, const SpeculationOptions& options, control::Load& load) {
  const gguf::ModelFile draft(options.draft_path);
  load.set_drafter(kind_of(draft));
  load.set_draft_path(draft.name());
  load.set_draft_version(draft.version());
  if (options.type == Speculation::kMtp && load.drafter() == control::DRAFT_MODEL) {
    throw Error(
        "--spec-type mtp needs an assistant or an MTP block, but '{}' is a whole model; leave out "
        "--spec-type or --model-draft",
        draft.name());
  }
  if (const std::string reason = drafter_mismatch(file, draft, load.drafter()); !reason.empty())
    throw Error(
        "'{}' cannot draft for '{}': {}; give a drafter that was made for this model, or leave --model-draft "
        "out",
        draft.name(), file.name(), reason);
}

/// A block that nobody asked for must not keep the model from running.
void drop_faulty_block(const gguf::ModelFile& file, control::Load& load) {
  const auto lay_out = [&] {
    const engine::ModelFiles files(file, load);
    const engine::Shard shard(files, load, {.rank = 0, .hosts = {{0, 1}}});
  };
  try {
    lay_out();
  } catch (const Error& error) {
    load.clear_drafter();
    lay_out();  // Throws again if the fault is the model's.
    spdlog::warn("drafting without the MTP block: {}", error.what());
  }
}

}  // namespace

void add_drafter(const gguf::ModelFile& file, const SpeculationOptions& options, control::Load& load) {
  const size_t most_tokens = most_draft_tokens(options);
  if (most_tokens == 0) return;
  const size_t outputs =
      load.max_sequences() + std::min(load.max_sequences() * most_tokens, kMostDraftedInStep);
  // 0 gives every token logits already.
  if (load.max_step_outputs() != 0)
    load.set_max_step_outputs(std::max(load.max_step_outputs(), static_cast<uint32_t>(outputs)));
  if (options.type == Speculation::kNgram) return;
  if (!options.draft_path.empty()) return add_draft_file(file, options, load);
  if (options.type == Speculation::kDraft)
    throw Error("--spec-type draft has no model; name one with --model-draft");
  if (!mtp_projection_of(file).empty()) load.set_drafter(control::MTP_BLOCK);
  if (options.type == Speculation::kMtp && load.drafter() == control::NO_DRAFTER) {
    throw Error(
        "'{}' has no MTP block (no tensor nextn.eh_proj); use a file that has it, name a separate block or "
        "an assistant with --model-draft, or leave --spec-type out",
        file.name());
  }
  if (load.drafter() != control::NO_DRAFTER && options.is_automatic()) drop_faulty_block(file, load);
}

void log_drafter(const SpeculationOptions& options, const control::Load& load) {
  if (!options.draft_path.empty() && load.draft_path().empty())
    spdlog::warn("--model-draft does nothing with --spec-type ngram or none, or --draft-max 0");
  const size_t most_tokens = most_draft_tokens(options);
  if (most_tokens == 0) return;
  if (most_tokens < options.most_tokens)
    spdlog::warn("--draft-max {} is above the limit, so drafts end at {} tokens", options.most_tokens,
                 most_tokens);
  constexpr std::array kNames{"n-grams", "the MTP block", "the assistant", "the draft model"};
  spdlog::info("drafting up to {} tokens with {}{}", most_tokens,
               kNames.at(static_cast<size_t>(load.drafter())),
               options.autotunes ? ", as far as it pays" : "");
}

}  // namespace numoe::coordinator
