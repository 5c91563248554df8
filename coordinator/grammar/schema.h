#pragma once

#include "coordinator/json.h"

namespace numoe::coordinator {

/// Sets of JSON's types.
enum JsonTypes : unsigned {
  kNullType = 1,
  kBooleanType = 2,
  kIntegerType = 4,
  kFractionType = 8,
  kStringType = 16,
  kArrayType = 32,
  kObjectType = 64,
  kNumberType = kIntegerType | kFractionType,
  kAnyType = 127,
};

unsigned type_of(const Json& value);
/// What the keyword "type" allows.
unsigned declared_types(const Json& schema);
/// The same, or without that keyword the types that its other keywords are about.
unsigned likely_types(const Json& schema);

/// Without the keywords that only describe. Throws an Error that names one that is malformed or cannot be
/// enforced. Looks at no subschema.
Json constraints_of(const Json& schema);
/// One schema for what fits both. Throws an Error for a keyword that they disagree on.
Json intersect(const Json& first, const Json& second);

/// A JSON Schema with its references.
class SchemaDocument {
 public:
  explicit SchemaDocument(const Json& root) : root_(root) {}

  /// Null if the reference leads nowhere in this document.
  [[nodiscard]] const Json* find(const Json& reference) const;
  /// Follows references for as long as it can.
  [[nodiscard]] const Json& resolve(const Json& schema) const;
  /// The types that a value of any schema, however malformed, may have.
  [[nodiscard]] unsigned possible_types(const Json& schema) const;
  /// True only if no value that a grammar writes for `written` fits `other`.
  [[nodiscard]] bool never_fits(const Json& written, const Json& other) const;

 private:
  unsigned possible_types(const Json& schema, size_t& visits_left) const;
  [[nodiscard]] bool differ_plainly(const Json& first, const Json& second) const;

  const Json& root_;
};

}  // namespace numoe::coordinator
