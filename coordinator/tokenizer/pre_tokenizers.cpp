#include "coordinator/tokenizer/pre_tokenizers.h"

#include <fmt/format.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <string>

#include "base/error.h"
#include "base/text.h"

namespace numoe::coordinator {
namespace {

// Spelt exactly as in tokenizer.json files, since the converter recognises a tokenizer by them.
constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwenPattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                                          R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
    R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kO200kPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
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

/// PCRE2's \s also takes U+180E, which the original tokenizers treat as no space.
std::string with_unicode_spaces(std::string_view pattern) {
  const std::string spaces = R"(\t-\r\x{85}\p{Z})";
  return replace_all(replace_all(replace_all(pattern, R"([^\s)", "[^" + spaces), R"(\s)", "[" + spaces + "]"),
                     R"(\S)", "[^" + spaces + "]");
}

/// Since 10.40, PCRE2's \p{Han} also takes the punctuation that is written with that script.
std::string with_strict_scripts(std::string_view pattern) {
  return replace_all(pattern, R"(\p{Han})", PCRE2_MINOR >= 40 ? R"(\p{sc:Han})" : R"(\p{Han})");
}

/// The patterns step back once over a run of spaces, and by default PCRE2 gives up after 10 million steps.
pcre2_match_context* unlimited_steps() {
  static pcre2_match_context* const kContext = [] {
    pcre2_match_context* context = pcre2_match_context_create(nullptr);
    pcre2_set_match_limit(context, UINT32_MAX);
    return context;
  }();
  return kContext;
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
      {.names = {"deepseek-v3", "joyai-llm"},
       .patterns = {kThreeDigitsPattern, kHanAndKanaPattern, kDeepSeekPattern}},
      {.names = {"kimi-k2"}, .patterns = {kKimiPattern}, .whole_pieces = true},
      {.names = {"qwen35"}, .patterns = {kQwen35Pattern}, .composes = true},
      {.names = {"gpt-4o"}, .patterns = {kO200kPattern}, .whole_pieces = true},
      {.names = {"minimax-m2"}, .patterns = {kO200kPattern}, .composes = true},
  };
  return kAll;
}

Splitter::Splitter(std::string_view pattern) : code_(nullptr, pcre2_code_free) {
  const std::string source = with_strict_scripts(with_unicode_spaces(pattern));
  int status = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_UTF | PCRE2_UCP,
                            &status, &offset, nullptr));
  if (!code_)
    throw Error("PCRE2 refuses a tokenizer pattern with error {}; install a PCRE2 with Unicode support",
                status);
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void Splitter::split(std::string_view text, FunctionRef<void(std::string_view)> take_piece) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  size_t done = 0;
  while (done < text.size()) {
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), unlimited_steps());
    if (status == PCRE2_ERROR_NOMATCH) return take_piece(text.substr(done));
    if (status < 0)
      throw Error("the text has a run of billions of like characters (PCRE2 error {}); break it up", status);
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    if (bounds[0] > done) take_piece(text.substr(done, bounds[0] - done));
    take_piece(text.substr(bounds[0], bounds[1] - bounds[0]));
    done = bounds[1];
  }
}

}  // namespace numoe::coordinator
