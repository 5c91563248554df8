#pragma once

#include "coordinator/server/http/transaction.h"

namespace numoe::coordinator {

/// "/", or one of the files under "/page/".
void serve_page(HttpTransaction& http);

/// Parses the `text` of a request, and replies with a flat list: an object opens an element, null closes it,
/// and a string is text. The page builds its nodes from that, so no markup ever passes.
void serve_markdown(HttpTransaction& http);

}  // namespace numoe::coordinator
