#pragma once

// Blocking stream sockets between processes of one host.

#include <array>
#include <string>
#include <string_view>

namespace numoe {

std::array<int, 2> socket_pair();

/// False if the other end has gone.
bool send_all(int socket, std::string_view bytes);
/// With its newline. Empty if the other end has gone first.
std::string receive_line(int socket);

}  // namespace numoe
