#include "coordinator/server/http/upstream.h"

#include <gtest/gtest.h>
#include <poll.h>
#include <unistd.h>

#include <thread>

#include "base/function_ref.h"
#include "base/socket.h"

namespace numoe::coordinator {
namespace {

/// A child listens until a connection is waiting, does its `last_act`, and closes its listener.
bool is_taken_for_dead(FunctionRef<void(int listener)> last_act) {
  const std::string name = fmt::format("numoe-test-child-{}", getpid());
  const sockaddr_un address = local_address(name);
  const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  EXPECT_EQ(bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  EXPECT_EQ(listen(listener, 1), 0);
  const std::jthread child([&] {
    pollfd watched{listener, POLLIN, 0};
    poll(&watched, 1, -1);
    last_act(listener);
    close(listener);
  });
  return has_child_died(name, 60);
}

TEST(Upstream, FindsAChildDeadThatStillTookAConnection) {
  EXPECT_TRUE(is_taken_for_dead([](int /*listener*/) {}));
}

TEST(Upstream, FindsAChildAliveThatRefusesWithoutReading) {
  EXPECT_FALSE(is_taken_for_dead([](int listener) {
    const int connection = accept(listener, nullptr, nullptr);
    send_all(connection, "HTTP/1.1 503 Service Unavailable\r\nContent-Length: 2\r\n\r\n{}");
    close(connection);
  }));
}

}  // namespace
}  // namespace numoe::coordinator
