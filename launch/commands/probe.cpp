#include "launch/commands/commands.h"
#include "launch/experiments/probing.h"
#include "launch/experiments/report.h"
#include "launch/inputs.h"
#include "launch/output.h"

namespace numoe::launch {

void execute(const ProbeOptions& options, engine::Rank& ranks) {
  constexpr size_t kContext = 1024;
  require_writable(options.save_file);
  std::optional<gguf::ModelFile> file;
  if (!options.model.path.empty() || !options.model.hub_name.empty()) file.emplace(model_path(options.model));
  const LoadSizes sizes{options.threads, options.step_tokens, kContext};
  const Record probe =
      run_probe(ranks, file ? &*file : nullptr,
                file ? outline_load(*file, options.engine, sizes) : outline_ranks(options.engine, sizes));
  const std::string json = probe.dump(2, ' ', false, Record::error_handler_t::replace) + '\n';
  if (!options.save_file.empty()) write_whole(options.save_file, json);
  print_result(options.output == "json" ? json : probe_as_text(probe));
}

}  // namespace numoe::launch
