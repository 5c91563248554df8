#include "launch/inputs.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "coordinator/tokenizer/unicode.h"
#include "launch/hub/pull.h"

namespace numoe::launch {
namespace {

/// Several times the text of the longest context.
constexpr size_t kMostPromptBytes = 64 * kMiB;

std::string as_plain_text(std::string text, const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  coordinator::require_utf8(text, fmt::format("'{}'", path));
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  text = replace_all(text, "\r\n", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::string unescape(std::string_view text) {
  constexpr std::string_view kLetters = "nrt\\";
  constexpr std::string_view kMeanings = "\n\r\t\\";
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t escape =
        text[i] == '\\' && i + 1 < text.size() ? kLetters.find(text[i + 1]) : std::string::npos;
    result += escape == std::string::npos ? text[i] : kMeanings[escape];
    if (escape != std::string::npos) ++i;
  }
  return result;
}

}  // namespace

std::filesystem::path model_path(const ModelChoice& model) {
  if (!model.hub_name.empty()) return find_or_pull(model.hub_name);
  if (model.path.empty()) throw Error("no model was given; add -m FILE or -hf REPO");
  return model.path;
}

std::vector<std::string> input_paths(const ModelChoice& model, const EngineOptions& engine,
                                     const PromptChoice& prompt) {
  return {model.path, engine.speculation.draft_path, engine.probe_file, engine.hosts.file, prompt.file};
}

std::string read_text_file(const std::string& path, size_t most_bytes) {
  return as_plain_text(File(path, File::Mode::kRead).read_to_end(most_bytes), path);
}

std::string read_prompt_bytes(const PromptChoice& prompt) {
  return File(prompt.reads_standard_input() ? "/dev/stdin" : prompt.file, File::Mode::kRead)
      .read_to_end(kMostPromptBytes);
}

std::string prompt_text(const PromptChoice& prompt) {
  const std::string text =
      prompt.file.empty() ? prompt.text : as_plain_text(read_prompt_bytes(prompt), prompt.file);
  return prompt.has_escapes ? unescape(text) : text;
}

}  // namespace numoe::launch
