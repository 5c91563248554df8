#pragma once

#include <string>
#include <vector>

#include "launch/options/options.h"

namespace numoe::launch {

/// A model that a front offers.
struct CatalogEntry {
  static constexpr double kUsualStopSeconds = 10;

  std::string name;
  std::vector<std::string> aliases = {};
  bool loads_at_start = false;
  double stop_seconds = kUsualStopSeconds;
  Settings settings = {};     ///< For its children.
  ServeOptions options = {};  ///< What those mean, with its replicas.
  double peer_timeout = 0;
  std::string fault = {};  ///< Why it cannot be loaded, or empty.

  [[nodiscard]] bool has(std::string_view option) const {
    return std::ranges::count(settings, option, &Setting::option) != 0;
  }
};

/// The models of -m, --models-dir and --models-preset. A model's options are those of the environment, then
/// of the preset's [*], of its own section and of the command line, of which the later win. A model with bad
/// options gets a warning and a `fault`, so that the others still run. Throws an Error if none can.
///
/// It takes the variables out of the environment, which the children inherit.
std::vector<CatalogEntry> read_catalog(const Options& given);

}  // namespace numoe::launch
