#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/socket.h"
#include "launch/ranks/supervisor.h"

namespace numoe::launch {
namespace {

using Streams = StreamSocket::Streams;

void require(bool succeeded) {
  if (!succeeded)
    throw Error("cannot pass the terminal to rank 0: {}; start the ranks with mpirun", errno_text());
}

bool is_own_user(int connection) { return peer_of(connection).uid == geteuid(); }

/// Descriptors travel beside at least one byte of data.
struct Parcel {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Streams))> control{};
  msghdr message{nullptr, 0, &data, 1, control.data(), control.size(), 0};

  cmsghdr* header() { return reinterpret_cast<cmsghdr*>(control.data()); }
};

}  // namespace

StreamSocket::StreamSocket() : descriptor_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  require(descriptor_ >= 0);
}

StreamSocket::~StreamSocket() { close(descriptor_); }

void StreamSocket::listen(const std::string& name) const {
  const sockaddr_un address = local_address(name);
  require(bind(descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 &&
          ::listen(descriptor_, 1) == 0);
}

std::optional<int> StreamSocket::lend(const Streams& streams, std::string_view message) const {
  int connection = 0;
  while ((connection = accept(descriptor_, nullptr, nullptr)) >= 0 && !is_own_user(connection))
    close(connection);
  if (connection < 0) return std::nullopt;
  Parcel parcel;
  parcel.header()->cmsg_len = CMSG_LEN(sizeof(streams));
  parcel.header()->cmsg_level = SOL_SOCKET;
  parcel.header()->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(parcel.header()), streams.data(), sizeof(streams));
  unsigned char status = 0;
  const bool has_reported = sendmsg(connection, &parcel.message, MSG_NOSIGNAL) == 1 &&
                            send_all(connection, message) && shutdown(connection, SHUT_WR) == 0 &&
                            read(connection, &status, 1) == 1;
  close(connection);
  return has_reported ? std::optional<int>(status) : std::nullopt;
}

void StreamSocket::stop_listening() const { shutdown(descriptor_, SHUT_RDWR); }

std::string StreamSocket::borrow(const std::string& name) const {
  const sockaddr_un address = local_address(name);
  Parcel parcel;
  require(connect(descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 &&
          is_own_user(descriptor_) && recvmsg(descriptor_, &parcel.message, 0) == 1 &&
          parcel.header()->cmsg_len == CMSG_LEN(sizeof(Streams)));
  Streams streams{};
  std::memcpy(streams.data(), CMSG_DATA(parcel.header()), sizeof(streams));
  for (size_t standard = 0; standard < streams.size(); ++standard) {
    dup2(streams[standard], static_cast<int>(standard));
    close(streams[standard]);
  }
  return File(name, descriptor_).read_to_end(SIZE_MAX);
}

void StreamSocket::report(int exit_status) const {
  const auto status = static_cast<unsigned char>(exit_status);
  send(descriptor_, &status, 1, MSG_NOSIGNAL);
}

}  // namespace numoe::launch
