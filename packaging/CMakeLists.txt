# What `cmake --install` installs, and the packages of it.
include(GNUInstallDirs)

add_executable(print_man_page man_page.cpp)
target_link_libraries(print_man_page PRIVATE numoe_launch CLI11::CLI11)
target_compile_options(print_man_page PRIVATE -O1)
set(page ${CMAKE_CURRENT_BINARY_DIR}/numoe.1)
add_custom_command(
  OUTPUT ${page}.gz
  COMMAND ${CMAKE_COMMAND} -DPRINTER=$<TARGET_FILE:print_man_page> -DTEMPLATE=numoe.1.in -DOUTPUT=${page}
          -DVERSION=${PROJECT_VERSION} -P write_man_page.cmake
  DEPENDS print_man_page numoe.1.in write_man_page.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  VERBATIM)
add_custom_target(man_page ALL DEPENDS ${page}.gz)

# The program keeps finding an Open MPI that is off the system's path, as Fedora's is.
set_target_properties(numoe PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS numoe)
install(FILES ${page}.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright) # Where Debian looks for it.
install(FILES numoe.service numoe.container dashboard.json DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

# The library's public headers include only each other and the standard library. They become <numoe/NAME.h>.
set(headers ${CMAKE_CURRENT_BINARY_DIR}/include)
foreach(header runtime/model.h model_options.h scheduling/task.h sampling/options.h ids.h)
  set(source ${PROJECT_SOURCE_DIR}/coordinator/${header})
  file(READ ${source} text)
  string(REGEX REPLACE "#include \"[a-z_/]*/" "#include \"numoe/" text "${text}")
  cmake_path(GET header FILENAME name)
  file(CONFIGURE OUTPUT ${headers}/numoe/${name} CONTENT "@text@" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
endforeach()
add_library(numoe_library INTERFACE)
add_library(numoe::numoe ALIAS numoe_library)
set_target_properties(numoe_library PROPERTIES EXPORT_NAME numoe)
target_include_directories(numoe_library INTERFACE $<BUILD_INTERFACE:${headers}>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(numoe_library INTERFACE cxx_std_20)
target_link_libraries(numoe_library INTERFACE $<LINK_ONLY:numoe_coordinator>)
if(NUMOE_SANITIZERS)
  target_link_options(numoe_library INTERFACE -fsanitize=${NUMOE_SANITIZERS})
endif()

# Every folder's library up to the coordinator.
get_directory_property(archives DIRECTORY ${PROJECT_SOURCE_DIR} BUILDSYSTEM_TARGETS)
list(FILTER archives INCLUDE REGEX "^numoe_")
list(REMOVE_ITEM archives numoe_tools numoe_launch numoe_main)
include(CMakePackageConfigHelpers)
configure_file(numoeConfig.cmake.in numoeConfig.cmake @ONLY)
write_basic_package_version_file(numoeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/numoe)
install(TARGETS numoe_library ${archives} EXPORT numoeTargets
        ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/numoe COMPONENT library)
install(EXPORT numoeTargets NAMESPACE numoe:: DESTINATION ${package} COMPONENT library)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/numoeConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/numoeConfigVersion.cmake
              ${PROJECT_SOURCE_DIR}/cmake/libraries.cmake DESTINATION ${package} COMPONENT library)
install(DIRECTORY ${headers}/numoe TYPE INCLUDE COMPONENT library)

# A package has the program, and not the library.
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} numoe Unspecified /)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The numoe authors")
set(CPACK_PACKAGE_VENDOR ${CPACK_PACKAGE_CONTACT})
set(CPACK_PACKAGE_DESCRIPTION "numoe starts one MPI rank on each NUMA socket, and each rank keeps its slice
of every weight matrix in its own memory. It has a terminal chat, an HTTP
server, a benchmark and a planner.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Beside the libraries: mpirun, which does not start without an ssh; the helper for chat templates; and `pull`.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "openmpi-bin, openssh-client, python3-jinja2, ca-certificates")
set(CPACK_RPM_PACKAGE_REQUIRES "openmpi, openssh-clients, python3-jinja2, ca-certificates")
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_LICENSE MIT)
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /usr/share/man /usr/share/man/man1)
# Fedora's Open MPI offers its libraries under other names than rpmbuild would ask for.
set(CPACK_RPM_SPEC_MORE_DEFINE "%define __requires_exclude ^libmpi")
include(CPack)
