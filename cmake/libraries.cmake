# What the installed library links. The CMake package includes this file too.
find_package(Threads REQUIRED)
list(APPEND CMAKE_SYSTEM_PREFIX_PATH /usr/lib64/openmpi) # Fedora keeps it off the default path.
find_package(MPI REQUIRED COMPONENTS C)
find_package(spdlog REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(numa REQUIRED IMPORTED_TARGET numa)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(md4c REQUIRED IMPORTED_TARGET md4c)
# Newer Protobuf needs Abseil, which CMake's own module does not link.
pkg_check_modules(protobuf_lite REQUIRED IMPORTED_TARGET protobuf-lite)
