// Refuses to bind memory or to say where it is, as a container's usual seccomp profile does.

#include <cerrno>

namespace {

long refuse() {
  errno = EPERM;
  return -1;
}

}  // namespace

extern "C" long mbind() { return refuse(); }
extern "C" long move_pages() { return refuse(); }
