#include "coordinator/tokenizer/pre_tokenizers.h"

namespace numoe::coordinator {
namespace {

// Spelt exactly as in tokenizer.json files, since the converter recognises a tokenizer by them.
constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwenPattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                                          R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

}  // namespace

const std::vector<PreTokenizer>& pre_tokenizers() {
  static const std::vector<PreTokenizer> kAll{
      {.names = {"gpt-2"}, .patterns = {kGpt2Pattern}},
      {.names = {"smollm", "refact", "starcoder"}, .patterns = {kDigitPattern, kGpt2Pattern}},
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {kLlama3Pattern},
       .whole_pieces = true,
       .adds_bos = true},
      {.names = {"glm4", "chatglm-bpe"}, .patterns = {kLlama3Pattern}, .whole_pieces = true},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {kQwenPattern}, .composes = true},
  };
  return kAll;
}

}  // namespace numoe::coordinator
