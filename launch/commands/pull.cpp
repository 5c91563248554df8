#include "launch/hub/pull.h"

#include "launch/commands/commands.h"
#include "launch/output.h"

namespace numoe::launch {

void execute(const PullOptions& options) { print_result(pull(options.hub_name).string() + "\n"); }

}  // namespace numoe::launch
