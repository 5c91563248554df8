#include "coordinator/tokenizer/pre_tokenizers.h"

#include <fmt/format.h>

#include <string>

namespace numoe::coordinator {
namespace {

// Spelt exactly as in tokenizer.json files, since the converter recognises a tokenizer by them.
constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwenPattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                                          R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kThreeDigitsPattern = R"(\p{N}{1,3})";
constexpr std::string_view kHanAndKanaPattern = "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+";
constexpr std::string_view kDeepSeekPattern =
    R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|)"
    "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+";

/// Kimi has no tokenizer.json. Its own pattern intersects classes, which PCRE2 cannot do before 10.45.
std::string kimi_pattern() {
  constexpr std::string_view kHanOrNoLetter = R"(\p{Han}\p{N}\p{P}\p{S}\p{Z}\p{C})";
  return fmt::format(R"(\p{{Han}}+|{lead}{upper}*{lower}+{ending}|{lead}{upper}+{lower}*{ending}|{rest})",
                     fmt::arg("lead", R"([^\r\n\p{L}\p{N}]?)"),
                     fmt::arg("upper", fmt::format(R"([^\p{{Ll}}{}])", kHanOrNoLetter)),
                     fmt::arg("lower", fmt::format(R"([^\p{{Lu}}\p{{Lt}}{}])", kHanOrNoLetter)),
                     fmt::arg("ending", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"),
                     fmt::arg("rest", R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"));
}

}  // namespace

const std::vector<PreTokenizer>& pre_tokenizers() {
  static const std::string kKimiPattern = kimi_pattern();
  static const std::vector<PreTokenizer> kAll{
      {.names = {"gpt-2"}, .patterns = {kGpt2Pattern}},
      {.names = {"smollm", "refact", "starcoder"}, .patterns = {kDigitPattern, kGpt2Pattern}},
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {kLlama3Pattern},
       .whole_pieces = true,
       .adds_bos = true},
      {.names = {"glm4", "chatglm-bpe"}, .patterns = {kLlama3Pattern}, .whole_pieces = true},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {kQwenPattern}, .composes = true},
      {.names = {"deepseek-v3"}, .patterns = {kThreeDigitsPattern, kHanAndKanaPattern, kDeepSeekPattern}},
      {.names = {"kimi-k2"}, .patterns = {kKimiPattern}, .whole_pieces = true},
  };
  return kAll;
}

}  // namespace numoe::coordinator
