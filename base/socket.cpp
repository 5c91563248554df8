#include "base/socket.h"

#include "base/error.h"

namespace numoe {

std::array<int, 2> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw Error("cannot open a socket: {}; raise ulimit -n", errno_text());
  return ends;
}

sockaddr_un local_address(const std::string& name) {
  sockaddr_un address{AF_UNIX, {}};
  name.copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  return address;
}

ucred peer_of(int socket) {
  ucred peer{-1, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof(peer);
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

bool send_all(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) bytes.remove_prefix(static_cast<size_t>(sent));
  }
  return true;
}

std::string receive_line(int socket) {
  std::string line;
  std::array<char, 1 << 14> buffer{};
  while (!line.ends_with('\n')) {
    // A look ahead, so that the next line stays in the socket.
    const ssize_t seen = recv(socket, buffer.data(), buffer.size(), MSG_PEEK);
    if (seen < 0 && errno == EINTR) continue;
    if (seen <= 0) return "";
    const std::string_view bytes(buffer.data(), static_cast<size_t>(seen));
    const size_t wanted = std::min(bytes.find('\n'), bytes.size() - 1) + 1;
    line += bytes.substr(0, wanted);
    recv(socket, buffer.data(), wanted, MSG_WAITALL);
  }
  return line;
}

}  // namespace numoe
