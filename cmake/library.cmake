# libfastnmt, with its headers, CMake package, pkg-config file and the built-in model.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The version is read from there.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS fastnmt/__init__.py)

file(GLOB capi_sources CONFIGURE_DEPENDS csrc/capi/*.cpp)
add_library(fastnmt SHARED ${capi_sources})
add_library(fastnmt::fastnmt ALIAS fastnmt)
target_link_libraries(fastnmt PRIVATE engine)
compile_together(fastnmt csrc/capi)
target_compile_definitions(fastnmt PRIVATE FASTNMT_VERSION="${PROJECT_VERSION}")
target_include_directories(fastnmt INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# The soname changes only when a program built for an earlier one would break.
set_target_properties(fastnmt PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

# Hidden visibility is not enough: the standard library's templates would still be exported.
if(APPLE)
  target_link_options(fastnmt PRIVATE "LINKER:-exported_symbol,_fastnmt_*" LINKER:-dead_strip)
else()
  set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
  set_target_properties(fastnmt PROPERTIES LINK_DEPENDS ${exports})
  # The pool's threads sleep in our code, so dlclose must not unmap it.
  target_link_options(fastnmt PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete
                      LINKER:--gc-sections LINKER:--as-needed
                      # Lazy binding would run the dynamic linker within the first streaming step.
                      LINKER:-z,now)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fastnmt)
install(TARGETS fastnmt EXPORT fastnmt-targets)
install(FILES csrc/include/fastnmt.h csrc/include/fastnmt.hpp TYPE INCLUDE)
install(FILES fastnmt/data/en-fr.safetensors fastnmt/data/NOTICE.md
        DESTINATION ${CMAKE_INSTALL_DATADIR}/fastnmt)
install(EXPORT fastnmt-targets NAMESPACE fastnmt:: DESTINATION ${package_dir})
write_basic_package_version_file(fastnmt-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/fastnmt-config.cmake ${PROJECT_BINARY_DIR}/fastnmt-config-version.cmake
        DESTINATION ${package_dir})

# Paths relative to the file itself, so that the installed tree may move.
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/fastnmt.pc.in fastnmt.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/fastnmt.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
