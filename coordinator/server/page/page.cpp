#include "coordinator/server/page/page.h"

#include <algorithm>
#include <array>

namespace numoe::coordinator {
namespace {

struct PageFile {
  std::string_view path;
  std::string_view type;
  std::string_view text;
};

constexpr std::string_view kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "frame-ancestors 'none'; base-uri 'none'";
constexpr std::string_view kScriptType = "text/javascript; charset=utf-8";

constexpr std::array kPageFiles{
    PageFile{
        "/",
        "text/html; charset=utf-8",
#include "coordinator/server/page/index.html.inc"
    },
    PageFile{
        "/page/style.css",
        "text/css; charset=utf-8",
#include "coordinator/server/page/style.css.inc"
    },
    PageFile{
        "/page/common.js",
        kScriptType,
#include "coordinator/server/page/common.js.inc"
    },
    PageFile{
        "/page/markdown.js",
        kScriptType,
#include "coordinator/server/page/markdown.js.inc"
    },
    PageFile{
        "/page/chats.js",
        kScriptType,
#include "coordinator/server/page/chats.js.inc"
    },
    PageFile{
        "/page/chat.js",
        kScriptType,
#include "coordinator/server/page/chat.js.inc"
    },
    PageFile{
        "/page/live.js",
        kScriptType,
#include "coordinator/server/page/live.js.inc"
    },
};

}  // namespace

void serve_page(HttpTransaction& http) {
  const auto* file = std::ranges::find(kPageFiles, http.path(), &PageFile::path);
  if (file == kPageFiles.end()) throw Refusal(kNotFound, "the page has no such file; it is at /");
  http.set_header("Content-Security-Policy", kPagePolicy);
  http.reply(kOk, file->type, file->text);
}

}  // namespace numoe::coordinator
