#pragma once

// Blocking stream sockets between processes of one host.

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <string>
#include <string_view>

namespace numoe {

std::array<int, 2> socket_pair();

/// In the abstract namespace, so that no file is left behind.
sockaddr_un local_address(const std::string& name);
/// Who is at the other end of a local socket. If that is unknown, it is nobody.
ucred peer_of(int socket);

/// False if the other end has gone.
bool send_all(int socket, std::string_view bytes);
/// With its newline. Empty if the other end has gone first.
std::string receive_line(int socket);

}  // namespace numoe
