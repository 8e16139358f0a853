find_package(yaml-cpp REQUIRED)
# Only the header is used.
find_path(XLAUNCH_XXHASH_INCLUDE xxhash.h REQUIRED)

xlaunch_layer(job FOLDERS ../formats settings model adapter plan
              PUBLIC xlaunch_env PRIVATE yaml-cpp::yaml-cpp)
target_include_directories(xlaunch_job SYSTEM PRIVATE ${XLAUNCH_XXHASH_INCLUDE})
xlaunch_layer(families FOLDERS model/families PUBLIC xlaunch_env)
target_link_libraries(xlaunch_job INTERFACE xlaunch_families)
xlaunch_link_whole(xlaunch_job xlaunch_families)
