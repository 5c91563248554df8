#pragma once

#include <stdexcept>
#include <vector>

#include "comm/control.pb.h"
#include "comm/group.h"

namespace numoe::comm {

inline std::span<const unsigned> as_span(const google::protobuf::RepeatedField<unsigned>& numbers) {
  return {numbers.data(), static_cast<size_t>(numbers.size())};
}

inline EmulatedLink emulated_link_of(const control::Link& link) {
  return {link.latency(), link.jitter(), link.bytes_per_second()};
}

inline control::Link message_of(const EmulatedLink& link) {
  control::Link message;
  message.set_latency(link.latency);
  message.set_jitter(link.jitter);
  message.set_bytes_per_second(link.bytes_per_second);
  return message;
}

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
