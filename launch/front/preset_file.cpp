#include "launch/front/preset_file.h"

#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "launch/io/text_files.h"
#include "launch/options/foreign.h"

namespace numoe::launch {
namespace {

/// Within a value, a comment needs a space before it, since paths and patterns may have such signs.
std::string_view without_comment(std::string_view line) {
  line = trimmed(line);
  for (size_t at = 0; (at = line.find_first_of("#;", at)) != std::string_view::npos; ++at) {
    if (at == 0 || line[at - 1] == ' ' || line[at - 1] == '\t' || (line[0] == '[' && line[at - 1] == ']'))
      return trimmed(line.substr(0, at));
  }
  return line;
}

/// People quote a value as they would in a shell.
std::string_view without_quotes(std::string_view value) {
  const bool is_quoted = value.size() > 1 && (value[0] == '"' || value[0] == '\'') &&
                         value.find(value[0], 1) == value.size() - 1;
  return is_quoted ? value.substr(1, value.size() - 2) : value;
}

}  // namespace

std::vector<PresetSection> read_preset_file(const std::string& path) {
  // Files that were joined with `cat` have their byte-order marks inside, and text from the web no-break
  // spaces.
  const std::string text = replace_all(read_text_file(path, kMostSettingBytes), "\uFEFF", "");
  std::istringstream lines(replace_all(replace_all(text, "\u00A0", " "), "\r", "\n"));
  std::vector<PresetSection> sections{{"*"}};
  size_t current = 0;
  size_t number = 0;
  for (std::string whole; std::getline(lines, whole);) {
    ++number;
    const std::string_view line = without_comment(whole);
    const size_t equals = line.find('=');
    if (line.starts_with('[') && line.ends_with(']') && !trimmed(line.substr(1, line.size() - 2)).empty()) {
      const std::string name(trimmed(line.substr(1, line.size() - 2)));
      current =
          static_cast<size_t>(std::ranges::find(sections, name, &PresetSection::name) - sections.begin());
      if (current == sections.size()) sections.push_back({name});
    } else if (equals != std::string_view::npos && equals != 0 && line[0] != '[') {
      // Only variables and the shortest names have capitals that mean something.
      std::string key(trimmed(line.substr(0, equals)));
      if (key.size() > 2 && !key.starts_with(kVariablePrefix)) key = ascii_lowercase(key);
      if (key != "version")
        sections[current].values.emplace_back(key, without_quotes(trimmed(line.substr(equals + 1))));
    } else if (!line.empty()) {
      throw Error("line {} of '{}' is neither a [section] nor KEY = VALUE; mend it, or begin it with #",
                  number, path);
    }
  }
  return sections;
}

}  // namespace numoe::launch
