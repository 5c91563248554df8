#include "base/error.h"
#include "coordinator/json.h"
#include "launch/io/text_files.h"
#include "launch/options/describe.h"
#include "launch/options/settings.h"

namespace numoe::launch {
namespace {

void add_breakers(CLI::App& app, coordinator::SamplingOptions& sampling) {
  const auto replace = [&sampling](const std::vector<std::string>& breakers) {
    sampling.dry_breakers.clear();
    for (const std::string& breaker : breakers) {
      if (breaker == "none")
        sampling.dry_breakers.clear();
      else
        sampling.dry_breakers.push_back(unescape(breaker));
    }
    if (sampling.breaker_bytes() > coordinator::kMostBreakerBytes)
      throw Error("--dry-sequence-breaker has {} bytes in all; give at most {}", sampling.breaker_bytes(),
                  coordinator::kMostBreakerBytes);
  };
  app.add_option_function<std::vector<std::string>>(
         "--dry-sequence-breaker", replace,
         "A text that ends a repetition for DRY, or none; repeat it for more. They replace newline, colon, "
         "quote and star")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void add_sampling(CLI::App& app, AnswerOptions& defaults) {
  coordinator::for_each_number(
      defaults.sampling, [&]<typename Value>(const coordinator::SamplingNumber& number, Value& value) {
        constexpr bool kIsCount = std::is_unsigned_v<Value>;
        CLI::Option* option =
            add_number(app, number.options, value, kIsCount ? 0 : number.least, number.most, number.meaning);
        if (kIsCount && number.least < 0) option->transform(minus_one_as("0"));
        option->each([&defaults, key = number.key](const std::string& /*text*/) {
          defaults.replaced_keys.insert(key);
        });
      });
  app.get_option("--temp")->description(
      app.get_option("--temp")->get_description() +
      ". The file may have other defaults for this and the rest of sampling");
  add_breakers(app, defaults.sampling);
}

void add_template(CLI::App& app, AnsweringOptions& options) {
  const auto require_jinja = [](const std::string& text) {
    return std::string(
        text == "chatml" || text.find('{') != std::string::npos
            ? ""
            : "only chatml has a name here; give Jinja text, or leave it out for the model's own");
  };
  const auto require_object = [](const std::string& text) {
    return std::string(coordinator::try_parse_json(text).value_or(nullptr).is_object()
                           ? ""
                           : R"(write a JSON object, as in '{"enable_thinking": false}')");
  };
  app.add_option("--chat-template", options.chat.chat_template,
                 "Jinja text or chatml, in place of the model's template")
      ->check(require_jinja);
  app.add_option("--chat-template-file", options.template_file, "The same from a file")
      ->type_name("FILE")
      ->excludes("--chat-template");
  app.add_option("--chat-template-kwargs", options.chat.variables, "Variables for the template")
      ->type_name("JSON")
      ->check(require_object);
  add_number(app, "--reasoning-budget", options.chat.reasoning_budget, -1, kMostPositions,
             "The most tokens of reasoning; 0 turns it off, and -1 is no limit");
  const auto set_reasoning = [&options](const std::string& word) {
    if (truth_of(word) == false) options.chat.reasoning_budget = 0;
  };
  const auto check_reasoning = [](const std::string& word) {
    return word == "auto" || truth_of(word) ? "" : fmt::format("'{}' is not on, off or auto", word);
  };
  app.add_option_function<std::string>("--reasoning", set_reasoning,
                                       "(-rea) off turns it off, whatever the budget")
      ->type_name("on|off|auto")
      ->check(check_reasoning);
}

void add_answering(CLI::App& app, AnsweringOptions& options) {
  options.engine.caches_prompts = true;
  options.engine.scored_tokens = ModelOptions().scored_tokens;
  add_model(app, options.model);
  add_number(app, "-c,--ctx-size", options.engine.context, 0, kMostPositions,
             "Tokens for all requests together; 0 is the model's, as far as memory allows");
  add_answer(app, options.answer);
  add_speculation(app, options.engine.speculation);
  add_template(app, options);
  app.add_flag("--special", options.chat.shows_control_tokens, "(-sp) Show control tokens in answers");
  add_number(app, "--cache-ram", options.engine.cache_mebibytes, -1, INT32_MAX,
             "(-cram) MiB for earlier prompts; -1 is a quarter of what the model leaves free");
  add_threads_and_steps(app, options.engine);
  add_engine(app, options);
  add_gpu(app, options.engine.gpu);
}

}  // namespace

void add_answer(CLI::App& app, AnswerOptions& defaults) {
  add_number(app, "-n,--n-predict,--predict", defaults.most_tokens, -1, kMostPositions,
             "The most tokens to generate; -1 is no limit");
  add_sampling(app, defaults);
  add_number(app, "-s,--seed", defaults.seed, -1, 0x1p53, "-1 picks one at random");
  app.add_option("--grammar", defaults.gbnf.text, "What an answer must fit, in GBNF");
  app.add_option("--grammar-file", defaults.gbnf.file, "The same from a file")
      ->type_name("FILE")
      ->excludes("--grammar");
  app.add_flag("--ignore-eos", defaults.ignores_stop_tokens, "Never sample a token that ends the answer");
}

void add_speculation(CLI::App& app, coordinator::SpeculationOptions& speculation) {
  using enum coordinator::Speculation;
  speculation.type = kAuto;
  add_choice(app, "--spec-type", speculation.type,
             {{"auto", kAuto}, {"mtp", kMtp}, {"draft", kDraft}, {"ngram", kNgram}, {"none", kNone}},
             "What guesses tokens ahead; auto is the draft file, the model's MTP block or else n-grams")
      // llama.cpp has several kinds of each.
      ->transform([](const std::string& given) -> std::string {
        const std::string name = ascii_lowercase(given);
        if (name.starts_with("ngram-") || name.starts_with("ngram_")) return "ngram";
        if (name == "draft-mtp") return "mtp";
        return name == "draft-simple" ? "draft" : name;
      });
  app.add_option("--model-draft,--spec-draft-model", speculation.draft_path,
                 "(-md) A small model with the same vocabulary, an assistant, or an MTP block")
      ->type_name("FILE");
  add_number(app, "--draft-max,--draft,--draft-n,--spec-draft-n-max", speculation.most_tokens, 0,
             kMostPositions, "The most tokens in a draft");
  add_number(app, "--draft-p-min,--spec-draft-p-min", speculation.least_confidence, 0, 1,
             "End a draft at a guess with less confidence");
  app.add_flag("--spec-autotune,!--no-spec-autotune", speculation.autotunes,
               "Draft only as far as it is measured to pay; on by default");
}

void describe(CLI::App& app, ServeOptions& serve) {
  serve.engine.slots = 4;
  app.add_option("--host", serve.host, "The address to listen on; 0.0.0.0 is every one")
      ->capture_default_str();
  add_number(app, "--port", serve.port, 0, UINT16_MAX, "0 is any that is free");
  app.add_option("-a,--alias", serve.alias, "The model's name in replies");
  add_number(app, "--parallel", serve.engine.slots, 1, 256, "(-np) Requests to answer at once")
      ->transform(minus_one_as(std::to_string(serve.engine.slots)));
  app.add_option_function<std::string>(
      "--api-key", [&](const std::string& keys) { serve.api_keys = keys; },
      "Keys that clients must send; a list with commas");
  app.add_option("--api-key-file", serve.api_key_file, "The same from a file, a key on each line")
      ->type_name("FILE")
      ->check([](const std::string& path) { return std::string(path.empty() ? "it names no file" : ""); });
  app.add_option("--cors-origins", serve.origins,
                 "Sites whose pages may call the server, or *; a list with commas");
  app.add_option("--slot-save-path", serve.slot_folder, "The folder to which requests may save slots")
      ->type_name("FOLDER");
  app.add_option("--models-preset", serve.models_preset, "Serve the models of an INI file, as llama.cpp does")
      ->type_name("FILE");
  app.add_option("--models-dir", serve.models_folder, "Serve the models in a folder")->type_name("FOLDER");
  add_number(app, "--models-max", serve.most_models, 0, kMostRanks,
             "The most to hold at once; 0 is as many as fit");
  app.add_flag("--models-autoload,!--no-models-autoload", serve.loads_on_demand,
               "Load a model when a request names it; on by default");
  add_number(
      app, "--replicas", serve.replicas, 0, 64,
      "Run a model so many times, each on its own cores; auto is once for each group of nodes that suits it")
      ->transform([](const std::string& text) { return text == "auto" ? "0" : text; });
  app.add_option("--front-socket", serve.front_socket)->group("");
  app.add_option("--front-process", serve.front_process)->group("");
  add_answering(app, serve);
}

void describe(CLI::App& app, ChatOptions& chat) {
  app.add_option("--system-prompt", chat.system_prompt.text, "(-sys) What the model is told first");
  app.add_option("--system-prompt-file", chat.system_prompt.file, "(-sysf) The same from a file")
      ->type_name("FILE")
      ->excludes("--system-prompt");
  app.add_option("-p,--prompt", chat.first_message.text, "Your first message");
  app.add_option("-f,--file", chat.first_message.file, "The same from a file")
      ->type_name("FILE")
      ->excludes("--prompt");
  app.add_flag("--single-turn", chat.is_single_turn, "(-st) Leave after one answer");
  add_choice(app, "--color", chat.colour,
             {{"on", Colour::kOn}, {"off", Colour::kOff}, {"auto", Colour::kAuto}},
             "(-co) on, off, or auto for on a terminal")
      ->expected(0, 1)
      ->default_str("on");
  add_answering(app, chat);
}

}  // namespace numoe::launch
