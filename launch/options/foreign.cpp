#include "launch/options/foreign.h"

#include <array>
#include <map>

#include "base/text.h"

namespace numoe::launch {
namespace {

struct ForeignOptions {
  std::string_view names;
  std::string_view reason;
};

// Only options whose absence changes no answer and opens no door. Others, such as --lora, are refused.
constexpr std::array kForeignOptions{
    ForeignOptions{"--numa", "each rank's memory and threads are always bound to its node"},
    ForeignOptions{"-C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll",
                   "threads are always pinned, and spin only within a step; --numa-nodes confines them"},
    ForeignOptions{"-fit --fit -fitt --fit-target -fitc --fit-ctx",
                   "the plan always fits the model to the memory"},
    ForeignOptions{"-tb --threads-batch", "prefill uses the threads of -t"},
    ForeignOptions{"--threads-http", "each connection has a thread"},
    ForeignOptions{"--mmap -mmp --no-mmap -dio --direct-io --no-direct-io",
                   "each rank always reads its weights into its own memory"},
    ForeignOptions{"-rtr --run-time-repack --repack --no-repack", "weights are always repacked"},
    ForeignOptions{"-thp --transparent-huge-pages", "huge pages are always asked for"},
    ForeignOptions{
        "-fmoe --fused-moe -no-fmoe --no-fused-moe -muge --merge-up-gate-experts -mqkv --merge-qkv",
        "matrices with the same input are always multiplied together"},
    ForeignOptions{"-fa --flash-attn -no-fa --no-flash-attn -amb --attention-max-batch",
                   "attention always works block by block"},
    ForeignOptions{"-mla --mla-use", "latent attention is always absorbed"},
    ForeignOptions{"-ger --grouped-expert-routing", "routing is as the model's file says"},
    ForeignOptions{"-gr --graph-reuse -no-gr --no-graph-reuse", "there is no graph to build"},
    ForeignOptions{"-smgs --split-mode-graph-scheduling -sas --scheduler-async -mea --max-extra-alloc",
                   "the plan lays out all work and buffers"},
    ForeignOptions{"-smf32 --split-mode-f32 -smf16 --split-mode-f16", "an exchange never changes a result"},
    ForeignOptions{"-nkvo --no-kv-offload --kv-offload", "a layer's cache is where its attention runs"},
    ForeignOptions{"-wb --warmup-batch --no-warmup --warmup", "the load leaves nothing to warm up"},
    ForeignOptions{"--jinja", "the chat template is always rendered by Jinja"},
    ForeignOptions{"--reasoning-format", "reasoning is always kept apart from the answer"},
    ForeignOptions{"--metrics --slots --no-slots --props --webui --no-webui --ui --no-ui",
                   "the server always has /metrics, /slots, /props and its page"},
    ForeignOptions{"-cb --cont-batching -nocb --no-cont-batching -kvu --kv-unified -no-kvu --no-kv-unified",
                   "requests are always batched, and share one context"},
    ForeignOptions{"--cache-prompt --cache-reuse -sps --slot-prompt-similarity --swa-full --ctx-checkpoints "
                   "-ctxcp --swa-checkpoints -cpent --checkpoint-every-n-tokens --checkpoint-every-nt "
                   "--cache-idle-slots",
                   "the prompt cache always resumes where prompts part; --cache-ram sizes it"},
    ForeignOptions{"--no-context-shift --context-shift --keep", "an answer ends when the context is full"},
    ForeignOptions{"-to --timeout", "a request lasts for as long as its client waits"},
    ForeignOptions{"-cnv --conversation -no-cnv --no-conversation -i --interactive -if --interactive-first",
                   "numoe chat is always a conversation, and numoe run never"},
    ForeignOptions{"--no-display-prompt --simple-io", "standard output has only the answer"},
    ForeignOptions{"-v --verbose --log-disable --log-file --log-prefix --log-timestamps --log-colors -lv "
                   "--verbosity --log-verbosity "
                   "--perf --no-perf",
                   "the log goes to standard error, and -q quiets it"},
    ForeignOptions{"--no-escape", "a prompt is taken as it is"},
    ForeignOptions{"--no-mmproj --no-mmproj-auto --mmproj-offload --no-mmproj-offload", "only text is read"},
    ForeignOptions{"--op-offload --no-op-offload", "--stream-experts decides what a GPU does for the CPUs"},
    ForeignOptions{"-dt --defrag-thold", "the KV cache is paged"},
    ForeignOptions{"--sleep-idle-seconds", "a model is unloaded only when its memory is needed"},
    ForeignOptions{"--offline", "-hf only ever fetches a model that is missing"},
    ForeignOptions{"--tags", "models have only names and aliases"},
    ForeignOptions{"-np --parallel", "only numoe serve answers several requests at once"},
    ForeignOptions{"--draft-min --draft-n-min --spec-draft-n-min --draft-p-split --spec-draft-p-split",
                   "a draft is one chain, of any length that pays"},
    ForeignOptions{"--spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits",
                   "n-grams of 2 to 32 tokens are always looked up"},
    ForeignOptions{
        "-ngld --gpu-layers-draft --n-gpu-layers-draft -devd --device-draft -td --threads-draft -cd "
        "--ctx-size-draft -ctkd --cache-type-k-draft -ctvd --cache-type-v-draft --spec-draft-cache-type-k "
        "--spec-draft-cache-type-v",
        "a drafter is placed with the model, and shares its threads, context and cache types"},
};

const std::map<std::string, std::string> kShortForms{
    {"-hf", "--hf-repo"},         {"-hff", "--hf-file"},
    {"-pg", "--prompt-and-gen"},  {"-npl", "--n-parallel"},
    {"-ub", "--ubatch-size"},     {"-ctk", "--cache-type-k"},
    {"-ctv", "--cache-type-v"},   {"-ngl", "--n-gpu-layers"},
    {"-dev", "--device"},         {"-mg", "--main-gpu"},
    {"-cmoe", "--cpu-moe"},       {"-ncmoe", "--n-cpu-moe"},
    {"-ot", "--override-tensor"}, {"-sm", "--split-mode"},
    {"-ts", "--tensor-split"},    {"-np", "--parallel"},
    {"-sp", "--special"},         {"-cram", "--cache-ram"},
    {"-sys", "--system-prompt"},  {"-sysf", "--system-prompt-file"},
    {"-st", "--single-turn"},     {"-md", "--model-draft"},
    {"-mtp", "--spec-type=mtp"},  {"--multi-token-prediction", "--spec-type=mtp"},
    {"-rea", "--reasoning"},      {"-co", "--color"}};

/// Those that are not their option's name in capitals.
const std::map<std::string, std::string> kOddVariables{{"BATCH", "--batch-size"},
                                                       {"UBATCH", "--ubatch-size"},
                                                       {"N_PARALLEL", "--parallel"},
                                                       {"MODEL_ALIAS", "--alias"},
                                                       {"ROPE_SCALING_TYPE", "--rope-scaling"},
                                                       {"THINK", "--reasoning-format"},
                                                       {"THINK_BUDGET", "--reasoning-budget"},
                                                       {"ENDPOINT_METRICS", "--metrics"},
                                                       {"ENDPOINT_PROPS", "--props"},
                                                       {"ENDPOINT_SLOTS", "--slots"},
                                                       {"DIO", "--direct-io"}};

}  // namespace

std::string_view why_without_effect(std::string_view option) {
  for (const auto& [names, reason] : kForeignOptions) {
    if ((' ' + std::string(names) + ' ').find(' ' + std::string(option) + ' ') != std::string::npos)
      return reason;
  }
  return "";
}

std::string long_form_of(const std::string& word) {
  const auto form = kShortForms.find(word);
  return form != kShortForms.end() ? form->second : word;
}

std::string option_of_variable(const std::string& variable) {
  const std::string name = variable.substr(kVariablePrefix.size());
  const auto odd = kOddVariables.find(name);
  return odd != kOddVariables.end() ? odd->second : "--" + replace_all(ascii_lowercase(name), "_", "-");
}

}  // namespace numoe::launch
