#include "tools/experiments/machine_sketch.h"

#include <fmt/ranges.h>

#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <regex>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "engine/planning/hardware.h"

namespace numoe::tools {
namespace {

/// docs/internals.md says where the figures come from.
struct CpuGeneration {
  std::string_view name;
  double channels;
  double transfers;  ///< Millions a second, of 8 bytes each.
  double core_gigabytes;
  double core_gigaproducts;
};

constexpr std::array kCpuGenerations{CpuGeneration{"haswell", 4, 2133, engine::kUsualCoreBytesPerSecond / 1e9,
                                                   engine::kUsualCoreMultiplyAdds / 1e9},
                                     CpuGeneration{"broadwell", 4, 2400, 8, 32},
                                     CpuGeneration{"skylake", 6, 2666, 10, 40},
                                     CpuGeneration{"cascadelake", 6, 2933, 10, 65},
                                     CpuGeneration{"icelake", 8, 3200, 12, 70},
                                     CpuGeneration{"sapphirerapids", 8, 4800, 10, 75},
                                     CpuGeneration{"emeraldrapids", 8, 5600, 10, 75},
                                     CpuGeneration{"graniterapids", 12, 6400, 12, 80},
                                     CpuGeneration{"zen2", 8, 3200, 15, 35},
                                     CpuGeneration{"zen3", 8, 3200, 17, 55},
                                     CpuGeneration{"zen4", 12, 4800, 20, 100},
                                     CpuGeneration{"zen5", 12, 6000, 25, 150}};

/// From NVIDIA's data sheets.
struct CardKind {
  std::string_view name;
  uint64_t gibibytes;
  double gigabytes_per_second;
  double multiprocessors;
  double gigahertz;
};

constexpr std::array kCardKinds{
    CardKind{"rtx3060", 12, 360, 28, 1.78},     CardKind{"rtx3090", 24, 936, 82, 1.70},
    CardKind{"rtx4090", 24, 1008, 128, 2.52},   CardKind{"rtx5090", 32, 1792, 170, 2.41},
    CardKind{"a6000", 48, 768, 84, 1.80},       CardKind{"l40s", 48, 864, 142, 2.52},
    CardKind{"a100", 80, 1935, 108, 1.41},      CardKind{"h100", 80, 3350, 132, 1.98},
    CardKind{"rtxpro6000", 96, 1792, 188, 2.62}};

/// Of its channels' peak, a socket is taken to reach the share that a Haswell does.
double socket_bytes_of(const CpuGeneration& cpu) {
  const CpuGeneration& haswell = kCpuGenerations[0];
  return engine::kUsualSocketBytesPerSecond * cpu.channels * cpu.transfers /
         (haswell.channels * haswell.transfers);
}

const CpuGeneration& generation_named(const std::string& name) {
  std::vector<std::string_view> names;
  for (const CpuGeneration& cpu : kCpuGenerations) {
    if (cpu.name == std::regex_replace(name, std::regex("[-_]"), "")) return cpu;
    names.push_back(cpu.name);
  }
  throw Error("--machine knows no cpu '{}'; give the nearest of {}", name, fmt::join(names, ", "));
}

/// Each unit has its factor.
double quantity(const std::string& key, const std::string& text, const std::map<std::string, double>& units,
                double most, const char* example) {
  double number = NAN;
  const auto unit = units.find(std::from_chars(text.data(), text.data() + text.size(), number).ptr);
  if (unit == units.end() || !(number * unit->second >= 1 && number * unit->second <= most))
    throw Error("--machine has {}={}, which is not from 1 to {}; write it as in {}={}", key, text, most, key,
                example);
  return number * unit->second;
}

size_t whole_number(const std::string& key, const std::string& text, double most) {
  const double number = quantity(key, text, {{"", 1}}, most, "2");
  if (number != std::floor(number)) throw Error("--machine has {}={}; give a whole number", key, text);
  return static_cast<size_t>(number);
}

}  // namespace

MachineSketch MachineSketch::parse(const std::string& text) {
  constexpr const char* kExample = "cpu=zen4,sockets=2,cores=32,memory=768G";
  std::map<std::string, std::string> fields{
      {"cpu", ""}, {"sockets", "1"}, {"cores", ""}, {"memory", ""}, {"bandwidth", ""}};
  std::istringstream list(ascii_lowercase(replace_all(text, " ", "")));
  for (std::string item; std::getline(list, item, ',');) {
    const size_t equals = item.find('=');
    const auto field = fields.find(item.substr(0, equals));
    if (field == fields.end() || equals == std::string::npos)
      throw Error(
          "--machine has '{}', and takes only cpu, sockets, cores, memory and bandwidth; write it as in {}",
          item, kExample);
    field->second = item.substr(equals + 1);
  }
  for (const char* key : {"cpu", "cores", "memory"}) {
    if (fields[key].empty()) throw Error("--machine lacks {}; write it as in {}", key, kExample);
  }
  const CpuGeneration& generation = generation_named(fields["cpu"]);
  // Memory is sold in powers of two, however it is spelt.
  const double gibibytes = quantity(
      "memory", fields["memory"],
      {{"", 1}, {"g", 1}, {"gb", 1}, {"gib", 1}, {"t", 1024}, {"tb", 1024}, {"tib", 1024}}, 65536, "768G");
  return {std::string(generation.name),
          whole_number("sockets", fields["sockets"], 32),
          whole_number("cores", fields["cores"], 512),
          static_cast<uint64_t>(gibibytes * kGiB),
          fields["bandwidth"].empty()
              ? socket_bytes_of(generation)
              : 1e9 * quantity("bandwidth", fields["bandwidth"], {{"", 1}, {"gb/s", 1}}, 1e4, "300GB/s"),
          generation.core_gigabytes * 1e9,
          generation.core_gigaproducts * 1e9};
}

backend::Card card_named(const std::string& name) {
  // The driver and CUDA's context take some.
  constexpr uint64_t kUnusableBytes = 768 * kMiB;
  const auto* kind = std::ranges::find(
      kCardKinds, std::regex_replace(ascii_lowercase(name), std::regex("[-_ ]"), ""), &CardKind::name);
  if (kind == kCardKinds.end())
    throw Error("--gpus knows no card '{}'; give the nearest of {}, and lower its memory with --gpu-memory",
                name, card_names());
  return {std::string(kind->name),
          kind->gibibytes * kGiB - kUnusableBytes,
          {kind->gigabytes_per_second * 1e9, kind->multiprocessors * kind->gigahertz * 1e9}};
}

std::string card_names() {
  std::vector<std::string_view> names(kCardKinds.size());
  std::ranges::transform(kCardKinds, names.begin(), &CardKind::name);
  return fmt::format("{}", fmt::join(names, ", "));
}

node::Topology MachineSketch::topology() const {
  node::Topology result;
  for (unsigned core = 0; core < sockets * cores; ++core)
    result.cores.push_back({{core}, static_cast<unsigned>(core / cores)});
  for (unsigned socket = 0; socket < sockets; ++socket) result.nodes[socket] = {memory_bytes / sockets};
  return result;
}

control::Speeds MachineSketch::speeds_of(const control::Resources& rank) const {
  control::Speeds speeds;
  speeds.set_core_bytes(core_bytes);
  speeds.set_bytes(std::min(rank.sockets() * socket_bytes, rank.threads() * core_bytes));
  speeds.set_multiply_adds(rank.cores() * core_multiply_adds);
  return speeds;
}

}  // namespace numoe::tools
