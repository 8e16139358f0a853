# Fills the folder PACKAGE with the Python package and the sources of its engine. Run by cmake -P;
# runtime/python/CMakeLists.txt sets the variables.

cmake_minimum_required(VERSION 3.25)
set(kit ${PACKAGE}/_kit)
file(GLOB stale ${PACKAGE}/*.py)
file(REMOVE_RECURSE ${stale} ${kit}/source)
file(COPY ${ROOT}/runtime/python/xlaunch/ DESTINATION ${PACKAGE} PATTERN __pycache__ EXCLUDE)
file(COPY ${FMT}/fmt ${JSON}/nlohmann ${ROOT}/runtime/include/xlaunch DESTINATION ${kit}/source)

# The sources, and the headers that they lead to.
string(REPLACE "${ROOT}/" "" sources "${SOURCES}")
set(waiting ${sources})
while(waiting)
  list(POP_FRONT waiting file)
  if(EXISTS ${kit}/source/${file})
    continue()
  endif()
  cmake_path(GET file PARENT_PATH folder)
  file(COPY ${ROOT}/${file} DESTINATION ${kit}/source/${folder})
  file(STRINGS ${ROOT}/${file} includes REGEX "^#include \"")
  list(TRANSFORM includes REPLACE "^#include \"([^\"]*)\".*" "\\1")
  list(APPEND waiting ${includes})
endwhile()

file(GLOB_RECURSE files RELATIVE ${kit}/source ${kit}/source/*)
foreach(file ${files})
  file(SHA256 ${kit}/source/${file} hash)
  string(APPEND hashes "${file} ${hash}\n")
endforeach()
string(SHA256 digest "${hashes}")
list(JOIN sources "\", \"" sources)
file(WRITE ${kit}/kit.json "{\"digest\": \"${digest}\", \"sources\": [\"${sources}\"], "
                           "\"built_for\": \"${TORCH_VERSION} ${TORCH_BYTES}\"}\n")
