find_package(CLI11 2.7 REQUIRED)
find_package(yaml-cpp REQUIRED)
# Only the header is used.
find_path(XLAUNCH_XXHASH_INCLUDE xxhash.h REQUIRED)

xlaunch_layer(job COLD
              FOLDERS ../formats settings settings/table settings/recipes import model adapter plan
              PUBLIC xlaunch_env PRIVATE CLI11::CLI11 yaml-cpp::yaml-cpp)
xlaunch_embed(xlaunch_job job/qwen.jinja.inc model/qwen.jinja)
xlaunch_optimize(../formats/digest.cpp ../formats/packed_weights.cpp ../formats/weight_files.cpp)
# CLI11 is slow to compile, so no other source shares a batch with it.
set_source_files_properties(settings/command_line.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(xlaunch_job SYSTEM PRIVATE ${XLAUNCH_XXHASH_INCLUDE})
xlaunch_layer(families COLD FOLDERS model/families PUBLIC xlaunch_env)
target_link_libraries(xlaunch_job INTERFACE xlaunch_families)
xlaunch_link_whole(xlaunch_job xlaunch_families)
