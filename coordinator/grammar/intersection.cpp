#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string>

#include "coordinator/grammar/pattern.h"
#include "coordinator/grammar/schema.h"

namespace numoe::coordinator {
namespace {

class Intersection {
 public:
  Intersection(const Json& first, const Json& second, SchemaEffort& effort)
      : first_(constraints_of(first)), second_(constraints_of(second)), effort_(effort) {}

  Json merged() {
    effort_.spend(weight_of(first_) + weight_of(second_));
    Json schema = first_;
    for (const auto& [name, value] : second_.items()) {
      if (!first_.contains(name))
        schema[name] = value;
      else if (first_[name] != value)
        schema[name] = keyword(name, first_[name], value);
    }
    if (schema.contains("properties")) schema["properties"] = properties();
    if (schema.contains("prefixItems")) schema["prefixItems"] = prefix();
    if (first_.contains("const") && second_.contains("const") &&
        canonical_text(first_["const"]) != canonical_text(second_["const"]))
      return false;
    return schema;
  }

 private:
  Json both(const Json& first, const Json& second) {
    effort_.spend(weight_of(first) + weight_of(second));
    if (first == true || second == true) return first == true ? second : first;
    return {{"allOf", Json::array({first, second})}};
  }

  static const Json& or_anything(const Json& schema) {
    static const Json anything = true;
    return schema.is_null() ? anything : schema;  // NOLINT(bugprone-return-const-ref-from-parameter)
  }

  Json properties() {
    const auto schema_in = [](const Json& schema, const std::string& key) -> const Json& {
      const Json& own = member(member(schema, "properties"), key);
      return or_anything(!own.is_null() || schema.contains("patternProperties")
                             ? own
                             : member(schema, "additionalProperties"));
    };
    Json merged = Json::object();
    for (const Json* schema : {&first_, &second_}) {
      for (const auto& property : member(*schema, "properties").items())
        merged[property.key()] = both(schema_in(first_, property.key()), schema_in(second_, property.key()));
    }
    return merged;
  }

  Json prefix() {
    const auto schema_in = [](const Json& schema, size_t index) -> const Json& {
      const Json& own = member(schema, "prefixItems");
      return index < own.size() ? own[index] : or_anything(member(schema, "items"));
    };
    Json merged = Json::array();
    while (merged.size() <
           std::max(member(first_, "prefixItems").size(), member(second_, "prefixItems").size()))
      merged.push_back(both(schema_in(first_, merged.size()), schema_in(second_, merged.size())));
    return merged;
  }

  static Json common_values(const Json& first, const Json& second) {
    std::set<std::string> texts;
    for (const Json& value : first) texts.insert(canonical_text(value));
    Json common = Json::array();
    for (const Json& value : second) {
      if (texts.contains(canonical_text(value))) common.push_back(value);
    }
    return common;
  }

  Json keyword(const std::string& name, Json first, const Json& second) {
    if (name == "type") return type_names(declared_types(first_) & declared_types(second_));
    if (name == "enum") return common_values(first, second);
    if (name == "uniqueItems") return true;
    if (name == "not") return {{"anyOf", Json::array({first, second})}};
    if (name == "pattern") {
      return fmt::format("^(?={})(?={})", pattern_from_start(first.get<std::string>()),
                         pattern_from_start(second.get<std::string>()));
    }
    if (name == "items" || name == "additionalProperties" || name == "propertyNames" ||
        name.starts_with("unevaluated"))
      return both(first, second);
    if (name.starts_with("min") || name == "exclusiveMinimum") return first < second ? second : first;
    if (name.starts_with("max") || name == "exclusiveMaximum") return first < second ? first : second;
    if (name == "required" || name == "allOf") first.insert(first.end(), second.begin(), second.end());
    if (name == "patternProperties") first.update(second);
    if (name == "anyOf" || name == "oneOf") {
      for (Json& branch : first) branch = both(branch, {{name, second}});
    }
    return first;
  }

  const Json first_;
  const Json second_;
  SchemaEffort& effort_;
};

}  // namespace

Json intersect(const Json& first, const Json& second, SchemaEffort& effort) {
  return Intersection(first, second, effort).merged();
}

}  // namespace numoe::coordinator
