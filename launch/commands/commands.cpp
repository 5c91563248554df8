#include "launch/commands/commands.h"

#include "coordinator/grammar/gbnf.h"
#include "coordinator/loading/loading.h"
#include "launch/io/text_files.h"
#include "tools/hub/pull.h"

namespace numoe::launch {
namespace {

/// From Jinja text, or from a JSON file such as tokenizer_config.json.
std::string read_template(const std::string& path) {
  std::string text = read_text_file(path, kMostSettingBytes);
  if (const auto config = coordinator::try_parse_json(text)) {
    const coordinator::Json& inner = coordinator::member(*config, "chat_template");
    if (!inner.is_string())
      throw Error("'{}' is JSON with no chat_template string; name a .jinja file", path);
    return inner;
  }
  // To Jinja, broken JSON is plain text, which would become the prompt.
  if (ascii_lowercase(path).ends_with(".json") || text.find(R"("chat_template":)") != std::string::npos)
    throw Error("'{}' is not valid JSON; mend it, or name a .jinja file", path);
  if (text.find('{') == std::string::npos)
    throw Error("'{}' has no Jinja in it; name a chat template, or leave the option out", path);
  return text;
}

}  // namespace

std::filesystem::path model_path(const ModelChoice& model) {
  if (!model.hub_name.empty()) return tools::find_or_pull(model.hub_name);
  if (model.path.empty()) throw Error("no model was given; add -m FILE or -hf REPO");
  return model.path;
}

std::vector<std::string> input_paths(const LoadOptions& options, const PromptChoice& prompt) {
  const ModelOptions& engine = options.engine;
  return {options.model.path, engine.speculation.draft_path, engine.probe_name, options.hosts.file,
          prompt.file};
}

std::string prompt_text(const PromptChoice& prompt) {
  const std::string text = prompt.file.empty() ? prompt.text : read_text_file(prompt.file);
  return prompt.has_escapes ? unescape(text) : text;
}

ModelOptions model_options(const LoadOptions& options) {
  ModelOptions engine = options.engine;
  if (!engine.probe_name.empty()) engine.probe_json = read_text_file(engine.probe_name);
  return engine;
}

coordinator::AnswerDefaults answer_defaults(const AnswerOptions& options, const coordinator::Model& model) {
  coordinator::AnswerDefaults defaults = static_cast<const coordinator::AnswerDefaults&>(options);
  if (!options.gbnf.text.empty() || !options.gbnf.file.empty())
    defaults.grammar = coordinator::compile_gbnf(prompt_text(options.gbnf));
  defaults.sampling = model.recommended_sampling(options.sampling, options.replaced_keys);
  return defaults;
}

coordinator::ChatFormat chat_format(const AnsweringOptions& options, const coordinator::Model& model) {
  const coordinator::Tokenizer& tokenizer = model.tokenizer();
  coordinator::ChatSettings settings = options.chat;
  if (!options.template_file.empty()) settings.chat_template = read_template(options.template_file);
  return {model.state().file.metadata(), tokenizer, settings};
}

void load_for_answers(coordinator::Model& model, engine::Rank& ranks, const AnsweringOptions& options) {
  ModelOptions engine = model_options(options);
  if (engine.context != 0) engine.context = choose_context(model.state().file, engine);
  model.load(ranks, engine);
}

std::string describe_savings(const coordinator::Outcome& outcome) {
  std::string text;
  if (outcome.drafted_tokens != 0)
    text = fmt::format(", {} of {} drafted tokens accepted", outcome.accepted_tokens, outcome.drafted_tokens);
  if (2 * outcome.undrafted_tokens > outcome.decoded_tokens())
    text += fmt::format(", the drafter idle for {} tokens since it did not pay", outcome.undrafted_tokens);
  if (outcome.expert_choices != 0) {
    text += fmt::format(
        ", {:.0f}% of chosen experts found in the GPU's cache",
        100.0 * static_cast<double>(outcome.expert_cache_hits) / static_cast<double>(outcome.expert_choices));
  }
  return text;
}

std::string describe_outcome(const coordinator::Outcome& outcome) {
  const auto rate = [](size_t tokens, double seconds) {
    return tokens == 0 ? 0 : static_cast<double>(tokens) / seconds;
  };
  return fmt::format("{} tokens cached, {} evaluated at {:.1f} tokens/s, {} generated at {:.1f} tokens/s{}",
                     outcome.cached_tokens, outcome.evaluated_tokens(),
                     rate(outcome.evaluated_tokens(), outcome.prompt_seconds), outcome.generated_tokens,
                     rate(outcome.decoded_tokens(), outcome.generation_seconds), describe_savings(outcome));
}

}  // namespace numoe::launch
