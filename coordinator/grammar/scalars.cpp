#include "coordinator/grammar/scalars.h"

#include <set>

#include "base/error.h"
#include "coordinator/grammar/characters.h"
#include "coordinator/grammar/pattern.h"

namespace numoe::coordinator {
namespace {

/// Each has only valid strings of its format, but not all of them.
std::string pattern_of_format(const std::string& format) {
  const std::string leap_year = R"([12]\d(0[48]|[2468][048]|[13579][26])|2000)";
  const std::string date =
      R"(([12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|()" +
      leap_year + ")-02-29)";
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string host = R"(([a-zA-Z0-9]{1,30}(-[a-zA-Z0-9]{1,9}){0,3}\.){1,3}[a-z]{2,12})";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string uri_part = R"(([\w./?:@!$&'()*+,;=~-]|%[0-9A-F]{2})*)";
  const std::map<std::string, std::string> patterns{
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"uuid", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"},
      {"uuid4", "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"},
      {"duration",
       R"(P(\d{1,6}[YMWD]|(\d{1,6}D)?T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S)))"},
      {"hostname", host + "|[a-zA-Z][a-zA-Z0-9]{0,29}"},
      {"email", R"([\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@)" + host},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"uri", R"([a-z][a-z0-9+.-]{0,19}:(//[\w.-]+(:\d{1,5})?([/?])" + uri_part + R"()?|(/|///)?\w)" +
                  uri_part + ")(#" + uri_part + ")?"}};
  const auto found = patterns.find(format);
  if (found == patterns.end())
    throw Error("the 'format' {:.100} cannot be enforced; leave it out, or give a pattern", format);
  return "^(" + found->second + ")$";
}

Grammar::Id any_character(Grammar& grammar, bool escapes) {
  const Grammar::Id plain = Characters().others().spell(grammar, escapes);
  if (!escapes) return plain;
  // A model may prefer an escape where none is needed. Surrogates come only in pairs.
  constexpr std::string_view kOptionalEscapes =
      R"(^\\(/|u([0-9a-cefA-CEF][\da-fA-F]|[dD][0-7]|[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F])[\da-fA-F]{2})$)";
  return grammar.choice({plain, add_pattern(grammar, kOptionalEscapes, false)});
}

int64_t power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

/// Numbers with a fixed count of decimals, which are handled as whole multiples of their last place.
struct FixedPoint {
  int decimals;
  /// With decimals, a double must hold every digit.
  int64_t largest = power_of_ten(decimals == 0 ? 18 : 15) - 1;

  /// The first multiple that `bound` lets in, going up (`direction` 1) or down (-1).
  [[nodiscard]] int64_t first_within(const Json& bound, int direction, bool exclusive) const {
    const auto limit = bound.get<long double>();
    const auto edge = static_cast<long double>(largest + 1);
    const int64_t multiple = std::llround(std::clamp(limit * power_of_ten(decimals), -edge, edge));
    const long double value =
        decimals == 0 ? static_cast<long double>(multiple)
                      : static_cast<double>(multiple) / static_cast<double>(power_of_ten(decimals));
    const bool is_within = value == limit ? !exclusive : (value > limit) == (direction > 0);
    return is_within ? multiple : multiple + direction;
  }

  [[nodiscard]] std::string spell(int64_t multiple) const {
    std::string digits = fmt::format("{:0{}}", multiple, decimals + 1);
    return decimals == 0 ? digits : digits.insert(digits.size() - static_cast<size_t>(decimals), ".");
  }

  void add_magnitudes(Grammar& grammar, const std::string& sign, int64_t low, int64_t high,
                      std::vector<Grammar::Id>& parts) const {
    for (int digits = decimals + 1; low <= high; ++digits) {
      const int64_t last = std::min(high, power_of_ten(digits) - 1);
      if (low > last) continue;
      parts.push_back(grammar.between(sign + spell(low), sign + spell(last), '0', '9'));
      low = last + 1;
    }
  }

  void add_range(Grammar& grammar, const Json& schema, std::vector<Grammar::Id>& parts) const {
    const auto bound = [&](const char* keyword, int direction, bool exclusive) {
      return schema.contains(keyword) ? first_within(schema[keyword], direction, exclusive)
                                      : -direction * largest;
    };
    const int64_t low = std::max({-largest, bound("minimum", 1, false), bound("exclusiveMinimum", 1, true)});
    const int64_t high =
        std::min({largest, bound("maximum", -1, false), bound("exclusiveMaximum", -1, true)});
    add_magnitudes(grammar, "", std::max<int64_t>(low, 0), high, parts);
    add_magnitudes(grammar, "-", std::max<int64_t>(-high, 1), -low, parts);
  }
};

/// Numbers such as 6.022e23, for each power of ten whose numbers are all within the bounds.
void add_scientific(Grammar& grammar, const Json& schema, std::vector<Grammar::Id>& parts) {
  constexpr int kMostExponent = 99;
  for (const double sign : {1, -1}) {
    std::vector<Grammar::Id> exponents;
    for (int exponent = -kMostExponent; exponent <= kMostExponent; ++exponent) {
      const double first = sign * std::stod(fmt::format("1e{}", exponent));
      if (!is_within_bounds(schema, first) || !is_within_bounds(schema, first * (10 - 1e-13))) continue;
      const std::set spellings{fmt::to_string(exponent), fmt::format("{:+}", exponent),
                               fmt::format("{:+03}", exponent)};
      for (const std::string& spelling : spellings) exponents.push_back(grammar.literal(spelling));
    }
    if (exponents.empty()) continue;
    const Grammar::Id digits = add_pattern(grammar, R"(^[1-9](\.\d{1,12})?[eE]$)", false);
    parts.push_back(
        grammar.sequence({grammar.literal(sign < 0 ? "-" : ""), digits, grammar.choice(exponents)}));
  }
}

}  // namespace

uint32_t count_in(const Json& schema, const char* keyword, uint32_t fallback) {
  return static_cast<uint32_t>(
      std::min<double>(schema.value<double>(keyword, fallback), Grammar::kUnbounded));
}

std::optional<Grammar::Id> add_string(Grammar& grammar, const Json& schema, bool escapes) {
  const uint32_t least = count_in(schema, "minLength", 0);
  const uint32_t most = count_in(schema, "maxLength", Grammar::kUnbounded);
  const bool has_length = least != 0 || most != Grammar::kUnbounded;
  const bool has_format = schema.contains("format");
  if (!has_format && !schema.contains("pattern"))
    return least <= most ? std::optional(grammar.repeat(any_character(grammar, escapes), least, most))
                         : std::nullopt;
  // No format is empty. A cap as tight as its usual length could leave a string with no way to end.
  constexpr uint32_t kLeastCapOnFormat = 250;
  if (has_format ? schema.contains("pattern") || least > 1 || most < kLeastCapOnFormat : has_length) {
    throw Error(
        "'pattern', 'format' and 'minLength' or 'maxLength' cannot be enforced together; say it all in the "
        "pattern");
  }
  const Grammar::Id text = add_pattern(
      grammar, has_format ? pattern_of_format(schema["format"]) : schema["pattern"].get<std::string>(),
      escapes);
  return most == Grammar::kUnbounded
             ? text
             : grammar.both(text, grammar.repeat(grammar.byte(0, UINT8_MAX), 0, most));
}

bool is_within_bounds(const Json& schema, double value) {
  const double infinity = INFINITY;
  return value >= schema.value("minimum", -infinity) && value > schema.value("exclusiveMinimum", -infinity) &&
         value <= schema.value("maximum", infinity) && value < schema.value("exclusiveMaximum", infinity);
}

std::optional<Grammar::Id> add_number(Grammar& grammar, const Json& schema, bool whole) {
  constexpr int kMostDecimals = 14;
  constexpr std::array kBounds{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"};
  if (!whole && std::ranges::none_of(kBounds, [&](const char* keyword) { return schema.contains(keyword); }))
    return add_pattern(grammar, R"(^-?(0|[1-9]\d{0,17})(\.\d{1,17})?([eE][+-]?\d{1,2})?$)", false);
  std::vector<Grammar::Id> parts;
  for (int decimals = 0; decimals <= (whole ? 0 : kMostDecimals); ++decimals)
    FixedPoint{decimals}.add_range(grammar, schema, parts);
  if (!whole) add_scientific(grammar, schema, parts);
  return parts.empty() ? std::nullopt : std::optional(grammar.choice(parts));
}

}  // namespace numoe::coordinator
