#pragma once

// The values that models write in tool calls, turned into JSON as they come.

#include "coordinator/chat/reader.h"
#include "coordinator/grammar/notation.h"
#include "coordinator/json.h"

namespace numoe::coordinator {

/// Templates print a call's earlier values as Python does, and models copy that.
std::string_view from_python(std::string_view word);

/// Returns false where the value turns out malformed or cut short.
bool copy_value(Reader& reader, const Notation& notation, Reader::Sink json);

/// As much of an object as a text holds that may be cut short or malformed.
Json salvage_object(std::string_view text);
/// The members from which a model can go on with such a text, and whether the last is a string that is still
/// open.
std::pair<Json, bool> resume_object(const std::string& text);

/// What a tool's schema says of one parameter, for dialects that write a string just like any other value.
class Parameter {
 public:
  /// The schema may be anything, and must outlive it.
  Parameter(const Json& tool_schema, const std::string& key);

  [[nodiscard]] bool is_declared() const { return is_declared_; }
  /// Whether a text that starts so is a string whatever follows.
  [[nodiscard]] bool is_surely_string(char first_byte) const;
  /// Where the model `says_string`, it is one unless the schema forbids that.
  [[nodiscard]] std::string to_json(const std::string& text, bool says_string = false) const;

 private:
  [[nodiscard]] bool takes(const std::string& json) const;

  const Json& tool_schema_;
  std::vector<const Json*> schemas_;  ///< One for each branch of the tool's schema that names it.
  unsigned types_ = 0;
  bool is_declared_ = false;
};

}  // namespace numoe::coordinator
