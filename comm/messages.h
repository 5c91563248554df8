#pragma once

#include <stdexcept>
#include <vector>

#include "comm/group.h"

namespace numoe::comm {

template <typename Message>
Message& parse(std::string_view bytes, Message& message) {
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    throw std::logic_error("a rank sent a malformed control message");
  }
  return message;
}

/// Collective. Returns every rank's control message.
template <typename Message>
std::vector<Message> all_gather(Group& group, const Message& own) {
  std::vector<Message> messages;
  for (const std::string& bytes : group.all_gather(own.SerializeAsString()))
    parse(bytes, messages.emplace_back());
  return messages;
}

}  // namespace numoe::comm
